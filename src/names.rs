//! Generates unique names.

/// The first of `base_name`, `{base_name}_2`, `{base_name}_3` and so on that `is_available` accepts.
pub fn find_unique_name(base_name: &str, mut is_available: impl FnMut(&str) -> bool) -> String {
    let mut names =
        std::iter::once(base_name.to_owned()).chain((2..).map(|number| format!("{base_name}_{number}")));
    names.find(|name| is_available(name)).expect("the sequence is infinite")
}
