//! Ordering the tasks of a job so that each follows its dependencies.

/// Indexes `0..count` with every one after its `parents`, or a cycle in which each waits for the next and the last for
/// the first. Linear in tasks and dependencies, and free of recursion.
pub fn dependency_order<P>(count: usize, parents: impl Fn(usize) -> P) -> Result<Vec<u32>, Vec<usize>>
where
    P: Iterator<Item = usize>,
{
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        OnPath,
        Applied,
    }
    let mut marks = vec![Mark::New; count];
    let mut order = Vec::with_capacity(count);
    let mut path: Vec<(usize, P)> = Vec::new();
    for root in 0..count {
        let mut next = Some(root);
        loop {
            match next.map(|index| (index, marks[index])) {
                Some((index, Mark::New)) => {
                    marks[index] = Mark::OnPath;
                    path.push((index, parents(index)));
                }
                Some((index, Mark::OnPath)) => {
                    return Err(path.iter().map(|step| step.0).skip_while(|step| *step != index).collect());
                }
                Some((_, Mark::Applied)) => {}
                None => {
                    let (index, _) = path.pop().expect("the path has a last step, which gave no more parents");
                    marks[index] = Mark::Applied;
                    order.push(index as u32);
                }
            }
            let Some((_, rest)) = path.last_mut() else { break };
            next = rest.next();
        }
    }
    Ok(order)
}
