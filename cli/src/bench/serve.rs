use std::time::{Duration, Instant};

use anyhow::Result;
use cil_deploy::{
    Credentials,
    output::{print, print_json},
};
use cil_proto::{
    access::Access,
    connection::{Url, call_once, failure},
    wire::{ActRequest, DescribeRequest, inference_client::InferenceClient},
};
use futures::future::try_join_all;

const WARM_UP: Duration = Duration::from_secs(1);

/// The latency of a `cil serve`, with clients that each call again as soon as they are answered
#[derive(clap::Args)]
pub struct Serve {
    #[arg(default_value = "http://127.0.0.1:7072")]
    url: Url,
    /// Each has its own connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=4096))]
    clients: u16,
    /// Observations in a call
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4096))]
    batch: u32,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    #[command(flatten)]
    credentials: Credentials,
    #[arg(long)]
    json: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let (access, start) = (self.credentials.load()?, Instant::now() + WARM_UP);
        let clients = try_join_all((0..self.clients).map(|_| self.client(&access, start)));
        let mut times = cil_deploy::runtime()?.block_on(clients)?.concat();
        times.sort();
        let [p50, p99] = [50, 99].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3);
        let rate = times.len() as f64 * f64::from(self.batch) / start.elapsed().as_secs_f64();
        match self.json {
            true => print_json(&serde_json::json!({ "p50_ms": p50, "p99_ms": p99, "observations_per_second": rate })),
            false => print(format_args!("p50 {p50:.2} ms, p99 {p99:.2} ms, {rate:.0} observations/s\n")),
        }
    }

    /// The times of its calls from `start` on; at least one.
    async fn client(&self, access: &Access, start: Instant) -> Result<Vec<Duration>> {
        let mut client = InferenceClient::new(self.url.channel(access)?);
        let policy = call_once("policy server", &self.url, client.describe(DescribeRequest {})).await?;
        let shape = [&[self.batch][..], &policy.observation_shape].concat();
        // Busy pixels, since flat ones are quicker to decompose.
        let frames =
            (0..shape.iter().map(|&side| side as usize).product()).map(|at: usize| (at * at % 1009) as u8).collect();
        let (request, mut times) = (ActRequest { frames, shape, greedy: true }, Vec::new());
        while times.is_empty() || start.elapsed().as_secs() < self.seconds {
            let called = Instant::now();
            client.act(request.clone()).await.map_err(|status| failure("policy server", &self.url, &status))?;
            times.extend((called >= start).then(|| called.elapsed()));
        }
        Ok(times)
    }
}
