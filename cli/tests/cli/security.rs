use std::{fs, net::TcpStream, process::Command, time::Duration};

use cil_proto::{
    access::{Access, Token},
    connection::Url,
    wire::{self, learner_client::LearnerClient, piece, replay_client::ReplayClient},
};
use futures::stream;
use tokio::runtime::Runtime;
use tonic::{
    Code,
    body::Body,
    codegen::{Service, http},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::process::{Process, SHORT, Scratch, wait_for};

const SECRET: &str = "correct-horse-battery";
const REFLECTION: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";

fn access(token: Option<&str>) -> Access {
    Access { token: token.map(|text| Token::new(text).unwrap()), ..Access::default() }
}

/// A replay and a learner behind the token, and their addresses.
fn guarded_roles(scratch: &Scratch, options: &str) -> ([Process; 2], [Url; 2]) {
    fs::write(scratch.path("token"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    let mut replay =
        scratch.start_with(&format!("replay --listen 0 {options}"), &[("CIL_TOKEN", SECRET), ("CIL_LOG", "debug")]);
    let replay_at = replay.address("the replay");
    let learner =
        format!("learner {SHORT} --out run --listen 0 --http 0 --token-file token --replay {replay_at} {options}");
    let mut learner = scratch.start_with(&learner, &[("CIL_LOG", "debug")]);
    let urls = [replay_at, learner.address("the learner")].map(|address| address.parse().unwrap());
    learner.logs("connected to the replay");
    ([replay, learner], urls)
}

/// Sends `body` as it is, and returns the status that came in place of an answer, if one did.
async fn raw_call(url: &Url, token: Option<&str>, path: &str, encoding: &str, body: Vec<u8>) -> Option<Code> {
    let mut channel = url.channel(&access(token)).unwrap();
    let request =
        http::Request::post(path).header("content-type", "application/grpc").header("grpc-encoding", encoding);
    let request = request.body(Body::new(http_body_util::Full::new(bytes::Bytes::from(body)))).unwrap();
    std::future::poll_fn(|context| Service::<http::Request<Body>>::poll_ready(&mut channel, context)).await.unwrap();
    tonic::Status::from_header_map(channel.call(request).await.unwrap().headers()).map(|status| status.code())
}

fn finish(scratch: &Scratch, [replay, mut learner]: [Process; 2], options: &str) {
    let actor = scratch
        .start_with(&format!("actor --learner {} {options}", learner.address("the learner")), &[("CIL_TOKEN", SECRET)]);
    actor.succeeds();
    wait_for("the end", || (!learner.is_running()).then_some(()));
    assert!(!replay.log().contains(SECRET) && !learner.log().contains(SECRET));
    let search = Command::new("grep").args(["-r", SECRET]).arg(scratch.path("run")).output().unwrap();
    assert_eq!(search.status.code(), Some(1), "the token is in the run folder");
}

#[test]
fn without_the_token_only_health_and_metrics_answer() {
    let scratch = Scratch::new();
    let (mut roles, [replay, learner]) = guarded_roles(&scratch, "");
    let mut server = scratch.start(&format!("serve {learner} --version latest --listen 0 --token-file token"));
    let policy: Url = server.address("the policy").parse().unwrap();
    wait_for("a snapshot", || server.log().contains("acting with").then_some(()));
    let calls = [
        (&policy, "/cil.v1.Inference/Act"),
        (&policy, "/cil.v1.Inference/Describe"),
        (&learner, "/cil.v1.Snapshots/List"),
        (&learner, "/cil.v1.Snapshots/Get"),
        (&learner, "/cil.v1.Snapshots/Follow"),
        (&learner, "/cil.v1.Learner/Join"),
        (&learner, "/cil.v1.Learner/Status"),
        (&learner, REFLECTION),
        (&replay, "/cil.v1.Replay/Consume"),
        (&replay, "/cil.v1.Replay/Insert"),
        (&replay, "/cil.v1.Replay/Ask"),
        (&replay, REFLECTION),
    ];
    assert_eq!(
        include_str!("../../../proto/cil.proto").matches("  rpc ").count() + 2,
        calls.len(),
        "every call is tried"
    );
    Runtime::new().unwrap().block_on(async {
        for (url, path) in calls {
            for token in [None, Some("wrong"), Some(&SECRET[1..]), Some(SECRET)] {
                let refused = raw_call(url, token, path, "identity", vec![0; 5]).await == Some(Code::Unauthenticated);
                assert_eq!(refused, token != Some(SECRET), "{path} with {token:?}");
            }
            let health =
                HealthClient::new(url.channel(&access(None)).unwrap()).check(HealthCheckRequest::default()).await;
            assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);
        }
        assert_eq!(raw_call(&learner, Some(SECRET), REFLECTION, "identity", vec![0; 5]).await, None);
    });
    assert!(roles[1].metric("cil_actors") == Some(0.0) && roles[1].get("/readyz").is_some());
    for path in ["/", "/page.json", "/view.png", "/status", "/snapshots", "/snapshots/latest"] {
        let mut status = |token: &str| roles[1].request(path, &format!("Authorization: Bearer {token}\r\n")).0;
        assert!(status("wrong") == 401 && status(SECRET) < 300 && roles[1].request(path, "").0 == 401, "{path}");
    }
    scratch.start(&format!("pull {learner} -o stolen")).fails(1, "it needs a token");
    scratch.start(&format!("actor --learner {learner}")).fails(1, "it needs a token");
    scratch.start_with(&format!("status {learner}"), &[("CIL_TOKEN", "wrong")]).fails(1, "the token is wrong");
    finish(&scratch, roles, "");
}

#[test]
fn listening_beyond_loopback_needs_a_token() {
    let scratch = Scratch::new();
    for command in [
        "replay --listen",
        "actor --http",
        "serve 127.0.0.1:1 --listen",
        &format!("learner {SHORT} --out run --listen"),
    ] {
        scratch.start_with(&format!("{command} 0.0.0.0:0"), &[("CIL_TOKEN", "")]).fails(2, "needs a token");
    }
    fs::write(scratch.path("token"), "\n").unwrap();
    scratch.start("replay --listen 0 --token-file token").fails(2, "token: a token must be");
    assert!(!scratch.path("run").exists());
}

#[test]
fn plaintext_beyond_loopback_needs_the_insecure_flag() {
    let scratch = Scratch::new();
    for command in ["replay --listen", "replay --listen 0 --http", &format!("train {SHORT} --out run --http")] {
        scratch.start_with(&format!("{command} 0.0.0.0:0"), &[("CIL_TOKEN", SECRET)]).fails(2, "needs TLS");
    }
    assert!(!scratch.path("run").exists());
}

#[test]
fn generated_certificates_protect_grpc_and_http() {
    let scratch = Scratch::new();
    scratch.run("certificates learner.example --out tls");
    scratch.start("certificates learner.example --out tls").fails(2, "exists");
    let tls = "--tls-ca tls/ca.crt --tls-cert tls/tls.crt --tls-key tls/tls.key";
    let (mut roles, _) = guarded_roles(&scratch, tls);
    let url = format!("{}/healthz", roles[1].address("metrics"));
    let program = "import ssl, sys, urllib.request as r; \
        print(r.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=sys.argv[2])).read().decode())";
    let response =
        Command::new("python3").args(["-c", program, &url]).arg(scratch.path("tls/ca.crt")).output().unwrap();
    assert!(url.starts_with("https://") && response.stdout.starts_with(b"ok"), "{response:?}");
    finish(&scratch, roles, "--tls-ca tls/ca.crt");
}

#[test]
fn idle_http_connections_leave_descriptors_for_the_run() {
    let scratch = Scratch::new();
    let train = format!("train {SHORT} --set steps=1e9 --set learner.checkpoint_seconds=0 --http 0 --out run");
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 128 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_cil")]);
    let mut run = scratch.spawn(command, &train, &[]);
    let address = run.address("metrics").parse().unwrap();
    let connect = |_| TcpStream::connect_timeout(&address, Duration::from_secs(1)).ok();
    let connections: Vec<_> = (0..140).map_while(connect).collect();
    let expected_lines = scratch.logged_steps("run").len() + 5;
    wait_for("progress", || (run.is_running() && scratch.logged_steps("run").len() > expected_lines).then_some(()));
    assert!(connections.len() > 128);
}

#[test]
fn bad_messages_are_refused_under_a_memory_cap_and_the_run_goes_on() {
    let scratch = Scratch::new();
    let (roles, [replay, learner]) = guarded_roles(&scratch, "");
    let before = roles.each_ref().map(Process::peak_memory_bytes);
    // Less than the bomb holds, and enough for the run.
    roles.iter().for_each(|role| role.cap_memory(200 << 20));
    let framed = |compressed: u8, length: u32, body: &[u8]| [&[compressed][..], &length.to_be_bytes(), body].concat();
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut std::io::Read::take(std::io::repeat(0), 1 << 28), &mut bomb).unwrap();
    let bomb = bomb.finish().unwrap();
    Runtime::new().unwrap().block_on(async {
        for (url, path) in
            [(&replay, "/cil.v1.Replay/Insert"), (&replay, "/cil.v1.Replay/Ask"), (&learner, "/cil.v1.Learner/Join")]
        {
            for (encoding, body, code) in [
                ("identity", framed(0, u32::MAX, &[0; 100]), Code::OutOfRange),
                ("identity", framed(0, 5 << 20, &vec![0; 5 << 20]), Code::OutOfRange),
                ("identity", framed(0, 100, &[0; 10]), Code::Internal),
                ("identity", framed(0, 3, &[255; 3]), Code::Internal),
                ("gzip", framed(1, bomb.len() as u32, &bomb), Code::Unimplemented),
            ] {
                assert_eq!(raw_call(url, Some(SECRET), path, encoding, body).await, Some(code), "{path}");
            }
        }
        let layout = wire::Layout {
            steps: 65_536,
            envs: 65_536,
            height: 4096,
            width: 4096,
            actions: 1,
            stack: 1,
            ..Default::default()
        };
        let header = wire::Header {
            ticket: Some(Default::default()),
            layout: Some(layout),
            column_lengths: vec![u32::MAX; cil_core::COLUMN_COUNT],
            weights_version: 0,
        };
        let channel = |url: &Url| url.channel(&access(Some(SECRET))).unwrap();
        let huge = ReplayClient::new(channel(&replay))
            .insert(stream::iter([wire::Piece { kind: Some(piece::Kind::Header(header)) }]))
            .await;
        assert!(huge.unwrap_err().message().contains("past the limit"));
        let hello = wire::report::Kind::Hello(wire::Hello { protocol_version: 1, threads: 1, run: 0 });
        let old = LearnerClient::new(channel(&learner)).join(stream::iter([wire::Report { kind: Some(hello) }])).await;
        assert!(old.unwrap_err().message().contains("protocol version 1"));
    });
    assert!(roles.iter().zip(before).all(|(role, before)| role.peak_memory_bytes() < before + (32 << 20)));
    finish(&scratch, roles, "");
}

#[test]
fn a_run_works_over_tls_and_an_unknown_certificate_is_refused() {
    let scratch = Scratch::new();
    for name in ["ours", "other"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(scratch.path(format!("{name}.pem")), made.cert.pem()).unwrap();
        fs::write(scratch.path(format!("{name}.key")), made.signing_key.serialize_pem()).unwrap();
    }
    scratch
        .start("replay --listen 0 --tls-cert ours.pem --tls-key other.key")
        .fails(2, "not a PEM certificate and its key");
    let (roles, [_, learner]) = guarded_roles(&scratch, "--tls-cert ours.pem --tls-key ours.key --tls-ca ours.pem");
    assert!(learner.to_string().starts_with("https://"));
    scratch.start(&format!("actor --learner {learner} --token-file token --tls-ca other.pem")).fails(1, "certificate");
    let plain = learner.to_string().replace("https", "http");
    scratch.start(&format!("actor --learner {plain} --token-file token")).logs("needs https://");
    finish(&scratch, roles, "--tls-ca ours.pem");
}
