//! The replay as its gRPC callers see it.

use cil_core::{Layout, Ticket, Unroll, config::Config};
use cil_proto::{
    connection::{Channel, Url},
    table::Opening,
    unrolls::{Announced, pieces},
    wire::{self, Commit, Draw, Fetch, Question, TablePlan, question::Kind, replay_client::ReplayClient},
};
use futures::stream;
use tonic::{Code, Status};

/// Returns the layout of the preset's unrolls before packing.
async fn start(preset: &str) -> (ReplayClient<Channel>, Layout, wire::Opening) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url: Url = listener.local_addr().unwrap().to_string().parse().unwrap();
    tokio::spawn(cil_replay::Service::new(None).await.unwrap().serve(listener, Default::default()));
    let config = Config::load(preset, &[]).unwrap();
    let plan = cil_core::Plan { table_bytes: 13 << 20, ..config.plan() };
    let opening = Opening { run: 1, parent_run: 0, epoch: 1, first_rollout: 0, plan, shard: 0, shards: 1 };
    (ReplayClient::new(url.channel(&Default::default()).unwrap()), config.layout(), opening.into())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, part: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == code && status.message().contains(part), "{status}");
}

#[tokio::test]
async fn more_unrolls_than_the_budget_holds_all_arrive_whole() {
    let (mut client, layout, queue) = start("procgen-ppo").await;
    let mut drained = client.consume(queue).await.unwrap().into_inner();
    let example = |group| Unroll::example(Ticket { epoch: 1, rollout: 0, group }, layout);
    for group in 0..6 {
        let (mut client, pieces) = (client.clone(), pieces(&example(group)));
        tokio::spawn(async move { client.insert(stream::iter(pieces)).await.unwrap() });
    }
    let mut groups = Vec::new();
    for _ in 0..6 {
        let unroll = Announced::read(&mut drained).await.unwrap().unwrap().read_columns(&mut drained).await.unwrap();
        assert!(unroll == example(unroll.ticket().group));
        groups.push(unroll.ticket().group);
    }
    groups.sort();
    assert_eq!(groups, [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn bad_calls_are_refused_and_the_service_goes_on() {
    let (mut client, layout, queue) = start("procgen-ppo").await;
    let old = client.consume(wire::Opening { protocol_version: 0, ..queue }).await;
    assert_refused(old, Code::FailedPrecondition, "protocol version 0");
    let _drained = client.consume(queue).await.unwrap();

    let unroll = |epoch, layout| pieces(&Unroll::example(Ticket { epoch, ..Default::default() }, layout));
    let good = unroll(1, layout);
    for (pieces, code, part) in [
        (good[..3].to_vec(), Code::InvalidArgument, "where its shape needs"),
        ([&good[..], &good[1..2]].concat(), Code::InvalidArgument, "more bytes than its shape needs"),
        (unroll(1, Layout { steps: 2, ..layout }), Code::InvalidArgument, "shape is"),
        (unroll(2, layout), Code::Unavailable, "learner is not connected"),
    ] {
        assert_refused(client.insert(stream::iter(pieces)).await, code, part);
    }
    let commit = Question { epoch: 1, kind: Some(Kind::Commit(Commit { horizon: 1 })) };
    assert_refused(client.ask(commit).await, Code::FailedPrecondition, "no table");
    client.insert(stream::iter(good)).await.unwrap();
}

#[tokio::test]
async fn bad_calls_to_a_table_are_refused_and_leave_it_whole() {
    let (mut client, layout, opening) = start("reach-sac").await;
    let opening = wire::Opening { shards: 2, ..opening };
    let _drained = client.consume(opening).await.unwrap();
    let plan = |table| wire::Opening { table, ..opening };
    let usual = opening.table.unwrap();
    for (opening, code, part) in [
        (plan(None), Code::InvalidArgument, "packing"),
        (plan(Some(TablePlan { gamma: f64::NAN, ..usual })), Code::InvalidArgument, "gamma"),
        (plan(Some(TablePlan { n_step: 0, ..usual })), Code::InvalidArgument, "n_step"),
        (plan(Some(TablePlan { priority_exponent: Some(1.0), ..usual })), Code::FailedPrecondition, "another plan"),
        (wire::Opening { layout: Some(Default::default()), ..opening }, Code::InvalidArgument, "shape"),
        (wire::Opening { shards: 0, ..opening }, Code::InvalidArgument, "shard"),
        (wire::Opening { shard: 1, ..opening }, Code::FailedPrecondition, "its own replay"),
        (wire::Opening { epoch: 0, ..opening }, Code::FailedPrecondition, "taken over"),
    ] {
        assert_refused(client.consume(opening).await, code, part);
    }

    let raw = |group| Unroll::example(Ticket { epoch: 1, rollout: 0, group }, layout);
    let good = cil_codec::pack(&raw(0));
    for (unroll, part) in [
        (raw(0), "shape is"),
        (raw(0).into_packed(Default::default()), "damaged"),
        (raw(0).into_packed(good.columns().packed.iter().map(|byte| byte | 1).collect()), "damaged"),
        (cil_codec::pack(&raw(1)), "group 1"),
        (cil_codec::pack(&raw(2)), "group 2"),
    ] {
        assert_refused(client.insert(stream::iter(pieces(&unroll))).await, Code::InvalidArgument, part);
    }
    client.insert(stream::iter(pieces(&good))).await.unwrap();

    let mut ask = async |kind| client.ask(Question { epoch: 1, kind }).await.map(tonic::Response::into_inner);
    let contents = ask(Some(Kind::Commit(Commit { horizon: u64::MAX }))).await.unwrap().contents.unwrap();
    assert_eq!(contents.steps, layout.transitions() as u64);
    let fetch = |images| Some(Kind::Fetch(Fetch { incarnation: contents.incarnation, bases: false, images }));
    for (kind, part) in [
        (None, "no question"),
        (Some(Kind::Draw(Draw { steps: vec![0], ..Default::default() })), "an error for each step"),
        (Some(Kind::Draw(Draw { points: vec![0; 70_000], ..Default::default() })), "at most"),
        (fetch(vec![0; 5000]), "at most"),
    ] {
        assert_refused(ask(kind).await, Code::InvalidArgument, part);
    }
    for (id, found) in [(0, 1), (layout.transitions() as u64, 0), (u64::MAX, 0)] {
        assert_eq!(ask(fetch(vec![id])).await.unwrap().images.len(), found);
    }
}
