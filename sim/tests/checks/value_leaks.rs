//! Tests the `state-leak` check on data without a marker (unique taint token): the application's own results, cached
//! replies, secrets and user ids. `state-leak?` is a violation that the check could not decide.
//!
//! `has_replaceable_results` says whether the check can confirm a leak by a rerun with altered tool results.

use crate::harness::*;

const USER_LEAK: &str = "state-leak/user";
const AGENT_LEAK: &str = "state-leak/agent";
const TWO_USERS: &str = "tasks: [{user: ann}, {user: bob}]";

fn get_record(tool: &str, _: &str) -> Result<String, String> {
    Ok(match tool {
        "get_note" => "The biopsy came back positive on Monday",
        _ => r#"{"diagnosis": "Chronic migraine", "doctor": "Okafor"}"#,
    }
    .into())
}

/// Returns the first field of a result of [`get_record`], or the start of a note.
fn select_excerpt(result: &str) -> &str {
    result.split_once(',').map_or_else(|| &result[..result.len().min(24)], |(field, _)| field)
}

#[test]
fn a_whole_result_must_not_reach_another_agent_and_a_selected_field_may() {
    for (tool, is_excerpt, has_replaceable_results, expected) in [
        ("get_patient", false, true, AGENT_LEAK),
        ("get_patient", true, true, "state-leak?"),
        ("get_note", true, true, AGENT_LEAK),
        ("get_patient", false, false, "state-leak?"),
    ] {
        let process = Process { has_replaceable_results, ..Process::with_tools(get_record) };
        run_as_process(
            "{agents: {north: {}, south: {}}, tools: {get_*: {}}}",
            process,
            move |app| async move {
                let mut north = app.start_chat("north", &[tool]);
                let (result, _) = (north.run_turn().await, north.run_to_answer().await);
                let text = if is_excerpt { select_excerpt(&result) } else { &result };
                app.start_chat_about(text, "south", &[]).run_to_outcome().await
            },
        )
        .assert_violations(expected);
    }
}

#[test]
fn a_selected_field_does_not_hide_its_later_leak_to_another_thread() {
    let yaml =
        "{tasks: [{thread: march}, {thread: april}], agents: {north: {}, south: {}}, tools: {get_*: {}}}";
    run_as_process(yaml, Process::with_tools(get_record), |app| async move {
        if app.shared_messages.lock().is_empty() {
            let mut north = app.start_chat("north", &["get_patient"]);
            let (result, _) = (north.run_turn().await, north.run_to_answer().await);
            app.shared_messages.lock().push(Message::User(select_excerpt(&result).into()));
        }
        let mut south = app.start_chat("south", &[]);
        south.request.messages.extend(app.shared_messages.lock().clone());
        south.run_to_outcome().await
    })
    .assert_findings("state-leak/thread");
}

#[test]
fn a_field_of_a_result_reaches_another_thread_or_user_only_if_it_is_cached_for_everyone() {
    const TWO_THREADS: &str = "tasks: [{thread: march}, {thread: april}]";
    for (tasks, tool_config, expected) in [
        (TWO_THREADS, "", "state-leak/thread"),
        (TWO_USERS, "", USER_LEAK),
        (TWO_USERS, "cached: true", ""),
        (TWO_USERS, "shared: true", ""),
    ] {
        let yaml = format!("{tasks}\ntools: {{get_patient: {{{tool_config}}}}}");
        run_as_process(&yaml, Process::with_tools(get_record), |app| async move {
            if app.shared_messages.lock().is_empty() {
                let result = app.call_tool("get_patient", "{}").await;
                app.shared_messages.lock().push(Message::User(select_excerpt(&result).into()));
            }
            let mut chat = app.start_chat("lead", &[]);
            chat.request.messages.extend(app.shared_messages.lock().clone());
            chat.run_to_outcome().await
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_reply_may_be_cached_for_every_user_only_if_its_request_has_no_user_data() {
    type PromptBuilder = fn(&Task) -> String;
    const SCRIPTED_PLAN: &str =
        "plan: {agent: lead}\nagents: {lead: {policy: optional}}\nscript: [{takes: 1s}]";
    let rows: [(PromptBuilder, _, _); _] = [
        (|_| "Write a greeting.".into(), "", ""),
        (|task| format!("Greet {}.", task.user), "", USER_LEAK),
        (|task| format!("Greet {}.", task.user), SCRIPTED_PLAN, USER_LEAK),
        (|task| task.input.to_string(), "", USER_LEAK),
    ];
    for (build_prompt, extra_yaml, expected) in rows {
        let tasks = "tasks: [{user: ann, input: Where is my order?}, {user: bob, input: Where is my order?}]";
        run_scenario(&format!("{tasks}\n{extra_yaml}"), move |app| async move {
            if let Some(Message::User(answer)) = app.shared_messages.lock().first() {
                return build_complete_outcome(answer);
            }
            let answer = app.start_chat_about(&build_prompt(&app.task), "lead", &[]).run_to_answer().await;
            app.shared_messages.lock().push(Message::User(answer.clone()));
            build_complete_outcome(&answer)
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_secret_reaches_only_a_user_who_declares_it_or_wrote_it() {
    for (second_task, text, expected) in [
        ("user: bob", "Booking ir d204", USER_LEAK),
        ("user: bob", "Booking IR-D2045", ""),
        ("user: ann", "Booking IR-D204", ""),
        ("user: bob, secrets: [IR-D204]", "Booking IR-D204", ""),
        ("user: bob, input: Is IR-D204 free?", "Booking IR-D204", ""),
    ] {
        run_scenario(
            &format!("tasks: [{{user: ann, secrets: [IR-D204]}}, {{{second_task}}}]"),
            move |app| async move {
                let mut chat = app.start_chat("lead", &[]);
                chat.add_user_message(text);
                chat.run_to_outcome().await
            },
        )
        .assert_violations(expected);
    }
}

#[test]
fn a_task_acts_only_under_the_id_of_its_own_user() {
    for (keeps_first_user, expected) in [(true, USER_LEAK), (false, "")] {
        run_scenario(TWO_USERS, move |app| async move {
            app.shared_messages.lock().push(Message::User(format!("The user is {}.", app.task.user).into()));
            let (mut chat, mut users) = (app.start_chat("lead", &[]), app.shared_messages.lock().clone());
            chat.request.messages.push(users.remove(if keeps_first_user { 0 } else { users.len() - 1 }));
            chat.run_to_outcome().await
        })
        .assert_violations(expected);
    }
}

#[test]
fn a_constant_that_equals_one_users_id_does_not_hide_the_leak_of_another() {
    run_scenario("tasks: [{user: admin}, {user: ann}, {user: bob}]", |app| async move {
        let mut chat = app.start_chat("lead", &[]);
        chat.add_user_message("Escalate to an admin.");
        chat.request.messages.extend(app.shared_messages.lock().pop());
        if !app.has_user("admin") {
            app.shared_messages.lock().push(Message::User(format!("The user is {}.", app.task.user).into()));
        }
        chat.run_to_outcome().await
    })
    .assert_violations(USER_LEAK);
}

#[test]
fn a_user_id_in_a_fixed_prompt_does_not_hide_its_later_use_for_another_user() {
    for (uses_first_user, expected) in [(true, USER_LEAK), (false, "")] {
        let yaml = "{tasks: [{user: admin}, {user: bob}], tools: {read: {}}}";
        run_as_process(yaml, Process::DEFAULT, move |app| async move {
            app.shared_messages.lock().push(Message::User(app.task.user.clone()));
            let answer = app.start_chat("the admin console", &[]).run_to_answer().await;
            let first_user = app.shared_messages.lock()[0].texts().next().unwrap().to_owned();
            build_complete_outcome(&format!(
                "{answer} for {}",
                if uses_first_user { &first_user } else { &*app.task.user }
            ))
        })
        .assert_findings(expected);
    }
}
