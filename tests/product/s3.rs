//! `s3://` paths, against SeaweedFS on loopback. `scripts/test` puts its `weed` on the path.

use std::process::{Command, Output, Stdio};

use crate::support::*;

const IDENTITY: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "test-key", "secretKey": "test-secret"}]}]}"#;

struct Server {
    _process: Running,
    scratch: Scratch,
    endpoint: String,
    /// The server's own interface to the same files, as an independent way in and out.
    filer: String,
}

impl Server {
    fn start() -> Self {
        let scratch = Scratch::new();
        let mut command = command("weed");
        scratch.put("s3.json", IDENTITY);
        command
            .current_dir(scratch.path(""))
            .args("server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json".split(' '));
        command.args(
            "-master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50 -s3.port.iceberg=0"
                .split(' '),
        );
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let [_, _, filer, s3] = ["master", "volume", "filer", "s3"].map(|service| {
            let [http, grpc] = [(); 2].map(|()| free_address());
            command.args(
                [("port", &http), ("port.grpc", &grpc)]
                    .map(|(flag, address)| format!("-{service}.{flag}={}", &address[10..])),
            );
            format!("http://{http}")
        });
        let process = Running(
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("`weed` is not on the path"),
        );
        let server = Self { _process: process, scratch, endpoint: s3, filer };
        server.scratch.put("probe", "x");
        wait_until("the server takes files", || {
            server.transfer("-T", "probe", "probe")
                && server.run("uniform --rows 1 -o s3://data/probe.csv --overwrite").status.success()
        });
        server
    }

    fn transfer(&self, direction: &str, file: &str, key: &str) -> bool {
        let mut curl = Command::new("curl");
        let url = format!("{}/buckets/data/{key}", self.filer);
        curl.current_dir(self.scratch.path(""))
            .args(["-sf", "--noproxy", "*", direction, file, &url])
            .output()
            .unwrap()
            .status
            .success()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.scratch.command(arguments);
        command.env_clear().env("AWS_ENDPOINT_URL", &self.endpoint);
        command.envs([("AWS_ACCESS_KEY_ID", "test-key"), ("AWS_SECRET_ACCESS_KEY", "test-secret")]);
        command
    }

    fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    #[track_caller]
    fn ok(&self, arguments: &str) {
        Running::start(&mut self.command(arguments)).succeeds();
    }

    #[track_caller]
    fn read(&self, path: &str) -> sortilege::arrow::array::RecordBatch {
        self.ok(&format!("filter s3://data/{path} --where true -o read.arrows --overwrite"));
        self.scratch.read("read.arrows")
    }
}

/// One test, as the server takes some seconds to start.
#[test]
fn jobs_read_write_and_resume_in_a_bucket() {
    let server = Server::start();
    every_format_is_read(&server);
    files_are_written_whole_and_kept(&server);
    parts_survive_kills(&server);
    a_profile_gives_the_keys_and_the_endpoint(&server);

    let message = |arguments: &str, secret| {
        stderr(&server.command(arguments).env("AWS_SECRET_ACCESS_KEY", secret).output().unwrap())
    };
    assert_contains(
        &message("cumsum s3://data/none.csv --input x", "test-secret"),
        &["s3://data/none.csv", "no such file"],
    );
    let refused = message("cumsum s3://data/in/1.csv --input at", "wrong-secret");
    assert!(refused.contains("403") && !refused.contains("wrong-secret"), "{refused}");
}

fn a_profile_gives_the_keys_and_the_endpoint(server: &Server) {
    server.scratch.put("config", format!("[profile work]\nendpoint_url = {}\n", server.endpoint));
    server
        .scratch
        .put("credentials", "[work]\naws_access_key_id = test-key\naws_secret_access_key=test-secret\n");
    let read = |profile| {
        let mut command = server.scratch.command("inspect s3://data/probe.csv");
        command.env_clear().envs([
            ("AWS_CONFIG_FILE", "config"),
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            ("AWS_PROFILE", profile),
        ]);
        command.output().unwrap()
    };
    assert!(read("work").status.success(), "{}", stderr(&read("work")));
    assert_contains(&stderr(&read("play")), &["`play`", "no such profile"]);
}

fn every_format_is_read(server: &Server) {
    let scratch = &server.scratch;
    scratch.write("visits.arrow", &[visits(20_000)]);
    for extension in ["parquet", "arrow", "arrows", "csv", "jsonl"] {
        let name = format!("in.{extension}");
        scratch.ok(&format!("filter visits.arrow --where at>0 -o {name}"));
        assert!([1, 2, 10].iter().all(|number| server.transfer(
            "-T",
            &name,
            &format!("in/{number}.{extension}")
        )));
        let local = scratch.undisturbed(&format!("filter {name} --where true"));
        let remote = [
            server.read(&format!("in/1.{extension}")),
            server.read(&format!("in/*.{extension}")).slice(39_998, 19_999),
        ];
        assert!(
            remote.iter().all(|remote| texts(&remote["user"]) == texts(&local["user"])
                && remote["at"] == local["at"].clone()),
            "{extension}"
        );
    }
}

fn files_are_written_whole_and_kept(server: &Server) {
    let scratch = &server.scratch;
    let job = "uniform --rows 2500000 --seed 1";
    server.ok(&format!("{job} -o s3://data/large.arrow"));
    assert!(server.transfer("-o", "large.arrow", "large.arrow"));
    assert!(scratch.read("large.arrow") == scratch.undisturbed(job));
    assert_contains(&stderr(&server.run("uniform --rows 1 -o s3://data/large.arrow")), &["exists already"]);
    assert!(
        !server
            .run("poisson --rows 9 --rate row --method x -o s3://data/large.arrow --overwrite")
            .status
            .success()
    );

    // One batch that is too large to hold in memory.
    scratch.write("batch.arrow", &[scratch.read("large.arrow")]);
    assert!(server.transfer("-T", "batch.arrow", "batch.arrow"));
    assert!(server.read("batch.arrow").columns() == server.read("large.arrow").columns());
}

fn parts_survive_kills(server: &Server) {
    let job = "cumsum --input at --by user --batch-rows 100";
    let remote =
        format!("{job} s3://data/in/*.parquet -o s3://data/out/ --checkpoint saved --checkpoint-every 5ms");
    for attempt in 1..=5 {
        let _killed =
            Running::start(&mut server.command(&format!("{remote} --processes {}", 1 + attempt % 2)));
        std::thread::sleep(std::time::Duration::from_millis(70 * attempt));
    }
    server.ok(&format!("{remote} --processes 3"));
    (1..=3).for_each(|copy| {
        server.scratch.put(&format!("copy{copy}.parquet"), server.scratch.bytes("in.parquet"))
    });
    assert!(
        server.read("out/")["cumsum"]
            == server.scratch.undisturbed(&format!("{job} copy*.parquet"))["cumsum"].clone()
    );
    assert!(server.transfer("-o", "first.parquet", "out/part-00000000.parquet"));
    assert_eq!(numbers(&server.scratch.read("first.parquet")["at"])[0], 1.0);

    server.ok("uniform --rows 7 -o s3://data/out/ --overwrite");
    assert_eq!(server.read("out/*.parquet").num_rows(), 7);
}
