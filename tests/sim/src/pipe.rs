//! The connection between a controller and its provider.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};

use crate::process::Process;

const BUFFER: usize = 16 * 1024;

/// The controller's end, and the provider's. Either one's death closes both.
pub(crate) fn open(controller: Arc<Process>, provider: Arc<Process>) -> [DuplexStream; 2] {
    let ((client, near), (server, far)) = (duplex(BUFFER), duplex(BUFFER));
    tokio::spawn(async move {
        let ((from_client, to_client), (from_server, to_server)) = (split(near), split(far));
        let ends = [&*controller, &*provider];
        tokio::select! {
            biased;
            () = controller.dead.cancelled() => {}
            () = provider.dead.cancelled() => {}
            () = controller.disconnect.notified() => {}
            () = carry(from_client, to_server, ends) => {}
            () = carry(from_server, to_client, ends) => {}
        }
    });
    [client, server]
}

/// A frozen process's timers still fire, so what they make it say is held back, its hanging up too.
async fn carry(
    mut from: ReadHalf<DuplexStream>,
    mut to: WriteHalf<DuplexStream>,
    ends: [&Process; 2],
) {
    let mut bytes = Vec::with_capacity(BUFFER);
    loop {
        bytes.clear();
        let count = from.read_buf(&mut bytes).await.unwrap_or(0);
        while let Some(asleep) = ends.iter().find(|end| !end.is_awake()) {
            asleep.awake().await;
        }
        if count == 0 || to.write_all(&bytes).await.is_err() {
            return;
        }
    }
}
