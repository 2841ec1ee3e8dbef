//! Hints for mistyped names.

/// `"; did you mean `x`?"` for the nearest of `known`, or nothing if none is near.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let leaf = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    // A right key in the wrong section is as near as a slip of one letter.
    let similarity = |name: &str| match leaf(name) == leaf(typed) {
        true => 0.9,
        false => strsim::normalized_damerau_levenshtein(typed, name),
    };
    let nearest = known.into_iter().map(|name| (similarity(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((score, name)) if score >= 0.5 => format!("; did you mean `{name}`?"),
        _ => String::new(),
    }
}
