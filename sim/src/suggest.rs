//! Suggests a correction for a misspelt name.

/// A hint that names the closest of `known_names`, or else lists them.
pub fn suggest_name<'a>(word: &str, known_names: impl IntoIterator<Item = &'a str>) -> String {
    let known_names: Vec<_> = known_names.into_iter().collect();
    let word: String = word.chars().take(100).flat_map(char::to_lowercase).collect();
    let compute_distance = |other: &&str| strsim::osa_distance(&word, other);
    let is_near =
        |other: &&str| compute_distance(other) * 3 <= word.len().max(other.len()) || other.starts_with(&word);
    match known_names.iter().copied().filter(is_near).min_by_key(compute_distance) {
        Some(closest) => format!("did you mean `{closest}`?"),
        None if known_names.is_empty() => "none is declared".into(),
        None => format!("expected one of {}", known_names[..known_names.len().min(30)].join(", ")),
    }
}
