//! Two tokio tasks take two locks in opposite orders. Under virtual time Stormlab proves the hang at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

async fn lock_both(first: Arc<Mutex<()>>, second: Arc<Mutex<()>>) {
    let _first_guard = first.lock().await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    drop(second.lock().await);
}

#[tokio::main(worker_threads = 4)]
async fn main() {
    let (left, right) = (Arc::default(), Arc::default());
    tokio::spawn(lock_both(Arc::clone(&left), Arc::clone(&right)));
    lock_both(right, left).await;
}
