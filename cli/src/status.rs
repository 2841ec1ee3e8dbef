use std::fmt::Write;

use anyhow::Result;
use cil_deploy::{
    Credentials,
    output::{print, print_json},
};
use cil_proto::{
    access::Access,
    connection::{Url, call_once},
    wire::{Standing, StatusRequest, learner_client::LearnerClient},
};
use indicatif::HumanCount;

/// Ask a learner where its run stands, and what it is waiting for
#[derive(clap::Args)]
pub struct Status {
    /// The learner's gRPC address
    #[arg(default_value = "http://127.0.0.1:7070")]
    url: Url,
    #[command(flatten)]
    credentials: Credentials,
    #[arg(long)]
    json: bool,
}

pub async fn standing(url: &Url, access: &Access) -> Result<Standing> {
    call_once("learner", url, LearnerClient::new(url.channel(access)?).status(StatusRequest {})).await
}

impl Status {
    pub fn run(self) -> Result<()> {
        let found = cil_deploy::runtime()?.block_on(standing(&self.url, &self.credentials.load()?))?;
        if self.json {
            return print_json(&found);
        }
        let Standing { run, env, waiting, advice, .. } = &found;
        let [step, steps, updates, rate] =
            [found.step, found.steps, found.updates, found.steps_per_second as u64].map(HumanCount);
        let mean_return = found.mean_return.map_or("-".into(), |mean| format!("{mean:.3}"));
        let mut text = format!(
            "run {run}, {env}: step {step} of {steps}, update {updates}, {rate} steps/s, return {mean_return}\n{waiting}\n{advice}\n\n"
        );
        for replay in &found.replays {
            writeln!(text, "replay {}: {}", replay.url, if replay.connected { "connected" } else { "not connected" })?;
        }
        for actor in &found.actors {
            let late = if actor.late { ", past its deadline" } else { "" };
            writeln!(
                text,
                "actor {} ({}): {} of {} threads at work{late}",
                actor.id, actor.address, actor.working, actor.threads
            )?;
        }
        if let Some(error) = &found.last_env_error {
            writeln!(text, "\nenvironment restarts: {}; the last was of {error}", found.env_restarts)?;
        }
        print(text)
    }
}
