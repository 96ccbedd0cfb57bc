//! Draws a tree as text.

/// The nodes below `node_count` in depth-first order, each with the branch characters to print before it.
pub fn render_tree(node_count: usize, get_parent: impl Fn(usize) -> Option<usize>) -> Vec<(String, usize)> {
    // Children are listed last first, so that they are popped from the stack in order.
    let mut children = vec![Vec::new(); node_count];
    let mut stack = Vec::new();
    for node in (0..node_count).rev() {
        match get_parent(node) {
            Some(parent) => children[parent].push(node),
            None => stack.push((String::new(), String::new(), node)),
        }
    }
    let mut rows = Vec::with_capacity(node_count);
    while let Some((prefix, indent, node)) = stack.pop() {
        rows.push((prefix, node));
        for (index, &child) in children[node].iter().enumerate() {
            let (branch, continuation) = if index == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            stack.push((indent.clone() + branch, indent.clone() + continuation, child));
        }
    }
    rows
}
