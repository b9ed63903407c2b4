//! Whose process is at the other end of a connection on the loopback.
//!
//! Every user of a machine can connect to a loopback port, and a browser cannot be given a proxy's password on its
//! command line. So `serve` asks the system who owns the client's socket.

use std::net::SocketAddr;

use nix::unistd::geteuid;
use tokio::net::TcpStream;

/// Whether the client runs as the same user as gatelab. If that cannot be told, it does not.
pub async fn is_own(stream: &TcpStream) -> bool {
    match (stream.peer_addr(), stream.local_addr()) {
        (Ok(client), Ok(server)) => has_socket(geteuid().as_raw(), client, server).await,
        _ => false,
    }
}

#[cfg(target_os = "linux")]
async fn has_socket(user: u32, client: SocketAddr, server: SocketAddr) -> bool {
    // A client with an IPv6 socket, as Java has, is listed under the IPv4-mapped address.
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        if let Some(owner) = owner_in(&tokio::fs::read_to_string(table).await.unwrap_or_default(), client, server) {
            return owner == user;
        }
    }
    false
}

/// The user of the socket that is connected from `client` to `server`, in one of the kernel's tables.
#[cfg(target_os = "linux")]
fn owner_in(table: &str, client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let is = |written: &str, address: SocketAddr| {
        let SocketAddr::V4(address) = address else { return false };
        let own = format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port());
        let mapped = format!("{:016X}{:08X}", 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]));
        written.strip_prefix(&mapped).unwrap_or(written) == own
    };
    table.lines().find_map(|line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let [_, local, remote, _, _, _, _, user, _, inode, ..] = columns[..] else { return None };
        // A socket that its process has closed has no inode, and is listed as root's.
        if is(local, client) && is(remote, server) && inode != "0" { user.parse().ok() } else { None }
    })
}

#[cfg(not(target_os = "linux"))]
async fn has_socket(user: u32, client: SocketAddr, server: SocketAddr) -> bool {
    let mut lsof = tokio::process::Command::new("/usr/sbin/lsof");
    lsof.args(["-nPFn", "-a", "-u", &user.to_string(), "-i", &format!("TCP@{client}")]);
    let listed = lsof.output().await.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listed).lines().any(|line| line == format!("n{client}->{server}"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_clients_socket_is_found_under_its_own_user_only() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = listener.local_addr().unwrap();
        let _client = TcpStream::connect(server).await.unwrap();
        let (stream, client) = listener.accept().await.unwrap();
        assert!(is_own(&stream).await);
        assert!(!has_socket(geteuid().as_raw() + 1, client, server).await);
    }
}
