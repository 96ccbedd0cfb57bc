//! Makes the simulated environment (`World`) apply the data changes of an experiment (a repeated run with altered data)
//! to model replies and tool results.

use stormlab_mock_model::Marker;
use stormlab_ports::Reply;

use super::World;
use crate::attribution::RequestFeatures;
use crate::data_flow::{Mutation, Variation, parse_container, vary_marker, vary_text};
use crate::ids::{OperationId, TaskId};

impl World {
    /// Sets the data changes that this run applies.
    pub(crate) fn set_variation(&mut self, variation: Variation) {
        self.variation = variation;
    }

    /// Changes the generated text of `reply`, if `task` is one of the tasks whose data is changed, and the request
    /// contains its data. A reply to any other request is not private, so the target may cache it for every user.
    pub(super) fn vary_reply(&mut self, task: TaskId, features: &RequestFeatures, reply: &mut Reply) {
        let Variation { salt, reply_tasks, changed_markers, .. } = &mut self.variation;
        let is_private = || {
            features.iter_input_tasks().any(|input_task| reply_tasks.contains(&input_task))
                || features.markers.iter().any(|occurrence| changed_markers.contains(&occurrence.marker))
        };
        if !reply_tasks.contains(&task) || !is_private() {
            return;
        }
        // Text without a marker (unique taint token) is scripted, or is a phrase that the target compares.
        if Marker::find_all(&reply.text).next().is_some() && parse_container(&reply.text).is_none() {
            reply.text = vary_text(&reply.text, Mutation::All, *salt).into();
        }
        for text in reply.calls.iter_mut().map(|call| &mut call.arguments).chain([&mut reply.text]) {
            // A marker that has a source is quoted from the request.
            let new_markers: Vec<_> = Marker::find_all(text)
                .filter(|&marker| self.run.markers.find_source(marker).is_none())
                .collect();
            for marker in new_markers {
                let replacement = vary_marker(marker, *salt);
                changed_markers.insert(replacement);
                *text = text.replace(&marker.to_string(), &replacement.to_string()).into();
            }
        }
    }

    /// The mutation to apply to the result of the execution `id`, if any.
    pub(super) fn find_result_mutation(&self, id: OperationId) -> Option<Mutation> {
        let mutation = self.variation.result_mutation?;
        let invocation = self.run.execution(id).invocation;
        // The result of a `cached` tool, or of one that every agent may see (`shared`), is not private.
        let is_public = invocation.config.is_some_and(|config| config.cached || config.shared);
        let is_task_varied = invocation.task.is_some_and(|task| self.variation.result_tasks.contains(&task));
        (is_task_varied && !is_public || self.variation.executions.contains(&id)).then_some(mutation)
    }
}
