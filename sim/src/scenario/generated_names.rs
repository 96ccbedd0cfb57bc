//! Generates names for agents that a scenario does not declare.

use stormlab_mock_model::StableHash;
use stormlab_ports::{Request, Text};

/// The name of an undeclared agent without tools whose request contains other conversations.
pub(crate) const SUMMARISER: &str = "summariser";
const UNDECLARED_AGENT_NAME: &str = "agent";

/// Whether this is a name that Stormlab generates for an undeclared agent.
pub(crate) fn is_generated_name(name: &str) -> bool {
    name == SUMMARISER || name.split('(').next() == Some(UNDECLARED_AGENT_NAME)
}

/// A short name that is different for each set of offered tools.
pub(super) fn generate_agent_name(request: &Request) -> Text {
    let mut names: Vec<_> = request.tools.iter().map(|tool| tool.name.replace(['/', '#'], "_")).collect();
    names.sort_unstable();
    match names.as_slice() {
        [] => UNDECLARED_AGENT_NAME.into(),
        [_] | [_, _] => format!("{UNDECLARED_AGENT_NAME}({})", names.join(",")).into(),
        [first, other_names @ ..] => {
            let digest =
                other_names.iter().fold(StableHash::default(), |hash, name| hash.with_text(name)).0 as u16;
            format!("{UNDECLARED_AGENT_NAME}({first}+{}:{digest:04x})", other_names.len()).into()
        }
    }
}
