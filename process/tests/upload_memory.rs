//! The server's memory use is proportional to the bytes received, not to `Content-Length`. The test measures the
//! whole process, so it has its own binary.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use stormlab_process::http::Server;

fn read_virtual_memory_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB")).unwrap();
    size.trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn a_declared_content_length_reserves_no_memory() {
    let mut server = Server::bind(0).unwrap();
    let initial_memory_mib = read_virtual_memory_mib();
    let start_upload = |_| {
        let mut stream = TcpStream::connect(server.address()).unwrap();
        write!(stream, "POST /v1/chat/completions HTTP/1.1\r\ncontent-length: {}\r\n\r\n{{", 60 << 20)
            .unwrap();
        assert!(server.poll(Duration::from_millis(5)).is_empty());
        stream
    };
    let _stalled_uploads: Vec<_> = (0..20).map(start_upload).collect();
    let growth_mib = read_virtual_memory_mib().saturating_sub(initial_memory_mib);
    assert!(growth_mib < 200, "20 stalled uploads reserved {growth_mib} MiB");
}
