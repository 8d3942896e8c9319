//! Tells a client that a long call is still running, so that it does not give up on it.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;

const INTERVAL: Duration = Duration::from_secs(1);

/// It never returns. It sends nothing unless the client has asked for progress.
pub(super) async fn report<T>(context: &RequestContext<RoleServer>) -> T {
    if let Some(token) = context.meta.get_progress_token() {
        let began = tokio::time::Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let seconds = began.elapsed().as_secs();
            let progress = ProgressNotificationParam::new(token.clone(), seconds as f64)
                .with_message(format!("running for {seconds} s"));
            // A client that has left cancels the call.
            let _ = context.peer.notify_progress(progress).await;
        }
    }
    std::future::pending().await
}
