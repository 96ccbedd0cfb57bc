//! Real PostgreSQL and Redis servers from Debian's packages, each on a free loopback port.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

/// The user and group id of `nobody`. PostgreSQL refuses to run as root.
const UNPRIVILEGED_ID: u32 = 65534;

/// A server, which is stopped when this value is dropped.
pub struct Database {
    pub port: u16,
    process: Child,
    _directory: TempDir,
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Returns what `find_program` finds, after installing `package` if that is necessary.
fn install_package(package: &str, find_program: impl Fn() -> Option<PathBuf>) -> PathBuf {
    let lock = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("apt.lock")).unwrap();
    lock.lock().unwrap();
    find_program().unwrap_or_else(|| {
        let apt = format!(
            "{} env DEBIAN_FRONTEND=noninteractive apt-get --quiet",
            if is_root() { "" } else { "sudo" }
        );
        let script = format!("{apt} update && {apt} install --yes --no-install-recommends {package}");
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        find_program().unwrap_or_else(|| panic!("cannot install {package}: {output:#?}"))
    })
}

impl Database {
    /// Starts a server with the trusted user `postgres`, and runs `setup_sql` in its database `postgres`.
    pub fn start_postgres(setup_sql: &str) -> Self {
        let server = install_package("postgresql", || {
            let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
            versions.map(|version| version.path().join("bin/postgres")).filter(|path| path.exists()).max()
        });
        let directory = TempDir::new().unwrap();
        let build_command = |program: &str| {
            let mut command = Command::new(server.with_file_name(program));
            command.current_dir(directory.path()).env("PGDATA", directory.path());
            if is_root() {
                chown(directory.path(), Some(UNPRIVILEGED_ID), None).unwrap();
                command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
            }
            command
        };
        let output = build_command("initdb")
            .args(["--no-sync", "--auth=trust", "--encoding=UTF8", "-U", "postgres"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:#?}");
        let (mut command, mut client) = (build_command("postgres"), build_command("psql"));
        command.args(["-F", "-h", "127.0.0.1", "-k", "", "-p"]);
        client.args(["-h", "127.0.0.1", "-U", "postgres", "-c", setup_sql, "-p"]);
        Self::start_server(command, client, directory)
    }

    pub fn start_redis() -> Self {
        let server = install_package("redis-server", || {
            Some(PathBuf::from("/usr/bin/redis-server")).filter(|path| path.exists())
        });
        let (mut command, mut client) = (Command::new(server), Command::new("sh"));
        command.args(["--save", "", "--bind", "127.0.0.1", "--port"]);
        client.args(["-c", "redis-cli -p $0 ping"]);
        Self::start_server(command, client, TempDir::new().unwrap())
    }

    /// Appends the port to both commands, and waits until `client` succeeds.
    fn start_server(mut server: Command, mut client: Command, directory: TempDir) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let process =
            server.arg(port.to_string()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let database = Self { port, process, _directory: directory };
        client.arg(port.to_string());
        for _ in 0..600 {
            if client.output().unwrap().status.success() {
                return database;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("the server did not start: {:#?}", client.output());
    }
}

impl Drop for Database {
    /// `SIGINT` makes both servers stop at once, with their children.
    fn drop(&mut self) {
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.process.id())]).status().unwrap();
        self.process.wait().unwrap();
    }
}
