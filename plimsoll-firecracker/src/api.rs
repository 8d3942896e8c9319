//! Firecracker's API: JSON over HTTP/1.1, on a UNIX socket.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::jail;
use crate::machine::Shape;

const MAX_RESPONSE_BYTES: u64 = 16 << 10;

pub(crate) struct Api(BufReader<UnixStream>);

impl Api {
    /// Waits until the VMM listens.
    pub(crate) async fn connect(socket: &Path) -> Api {
        loop {
            match UnixStream::connect(socket).await {
                Ok(stream) => return Api(BufReader::new(stream)),
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// No network device is added.
    pub(crate) async fn boot(&mut self, shape: Shape, arguments: &str) -> io::Result<()> {
        let machine = json!({"vcpu_count": shape.vcpus, "mem_size_mib": shape.mebibytes});
        self.call("PUT", "/machine-config", machine).await?;
        let source = json!({"kernel_image_path": jail::KERNEL, "initrd_path": jail::INITRAMFS, "boot_args": arguments});
        self.call("PUT", "/boot-source", source).await?;
        for (id, path) in [("image", jail::IMAGE), ("grants", jail::GRANTS)] {
            let drive = json!({"drive_id": id, "path_on_host": path, "is_root_device": false, "is_read_only": true});
            self.call("PUT", &format!("/drives/{id}"), drive).await?;
        }
        if shape.scratch_bytes.is_some() {
            let drive = json!({"drive_id": "scratch", "path_on_host": jail::SCRATCH, "is_root_device": false, "is_read_only": false});
            self.call("PUT", "/drives/scratch", drive).await?;
        }
        self.call("PUT", "/vsock", json!({"guest_cid": 3, "uds_path": jail::in_run(jail::VSOCK)}))
            .await?;
        self.call("PUT", "/actions", json!({"action_type": "InstanceStart"})).await
    }

    pub(crate) async fn pause(&mut self) -> io::Result<()> {
        self.call("PATCH", "/vm", json!({"state": "Paused"})).await
    }

    /// A `Diff` holds just the guest's resident pages, so it is complete unless one is in swap. For a restored guest,
    /// it must be written over a copy of the memory that it was restored from.
    pub(crate) async fn snapshot(&mut self, is_diff: bool) -> io::Result<()> {
        let [state, memory] = jail::SNAPSHOT.map(jail::in_run);
        let snapshot = json!({"snapshot_type": if is_diff { "Diff" } else { "Full" }, "snapshot_path": state, "mem_file_path": memory});
        self.call("PUT", "/snapshot/create", snapshot).await
    }

    pub(crate) async fn resume(&mut self) -> io::Result<()> {
        self.call("PATCH", "/vm", json!({"state": "Resumed"})).await
    }

    /// The memory file is mapped privately, so no guest sees another's writes.
    pub(crate) async fn restore(&mut self) -> io::Result<()> {
        let [state, memory] = jail::SNAPSHOT.map(jail::in_template);
        let memory = json!({"backend_type": "File", "backend_path": memory});
        self.call(
            "PUT",
            "/snapshot/load",
            json!({"snapshot_path": state, "mem_backend": memory, "resume_vm": true}),
        )
        .await
    }

    async fn call(&mut self, method: &str, path: &str, body: Value) -> io::Result<()> {
        let body = body.to_string();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        self.0
            .write_all(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())
            .await?;

        let mut answer = (&mut self.0).take(MAX_RESPONSE_BYTES);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if answer.read_line(&mut head).await? == 0 {
                return Err(io::Error::other(format!("it ended during {method} {path}")));
            }
        }
        let length =
            head.lines().find_map(|line| line.strip_prefix("Content-Length:")?.trim().parse().ok());
        let mut fault = Vec::new();
        answer.take(length.unwrap_or(0)).read_to_end(&mut fault).await?;
        if head.split(' ').nth(1).is_some_and(|status| status.starts_with('2')) {
            return Ok(());
        }
        let fault: Value = serde_json::from_slice(&fault).unwrap_or_default();
        Err(io::Error::other(format!(
            "it refused {method} {path}: {:?}",
            fault["fault_message"].as_str().unwrap_or(&head)
        )))
    }
}
