use anyhow::{Result, ensure};
use cil_core::config::EnvConfig;
use cil_deploy::{Credentials, output::print};
use cil_proto::{
    access::Access,
    connection::{Url, call_once},
};
use cil_torch::{DeviceChoice, fit};
use tch::{Device, Kind, Tensor};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::status::standing;

/// Check that this machine can do what a run needs
#[derive(clap::Args)]
pub struct Doctor {
    /// Also check that this learner and its replays can be reached, as an actor would
    #[arg(long, value_name = "URL")]
    learner: Option<Url>,
    /// Also check that these replays can be reached
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    replay: Vec<Url>,
    #[command(flatten)]
    credentials: Credentials,
}

/// Prints each finding as it is made, and counts the failures.
#[derive(Default)]
struct Findings(usize);

impl Findings {
    fn add(&mut self, topic: &str, finding: Result<String>) -> Result<()> {
        self.0 += usize::from(finding.is_err());
        let (verdict, text) = finding.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
        print(format_args!("{verdict:<6}{topic:<11}{text}\n"))
    }

    /// For what only some runs need.
    fn add_optional(&mut self, topic: &str, finding: Result<String>) -> Result<()> {
        match finding {
            Err(error) => print(format_args!("{:<6}{topic:<11}{error:#}\n", "-")),
            found => self.add(topic, found),
        }
    }
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let (access, mut findings) = (self.credentials.load()?, Findings::default());
        // Before any tensor exists.
        let cuda = fit::cuda_build();
        findings.add("libtorch", libtorch(cuda.as_ref().ok()))?;
        match fit::cards() {
            Ok(cards) if cards.is_empty() => {
                findings.add_optional("GPU", Err(anyhow::anyhow!("none; the learner will use the CPU")))?
            }
            cards => findings.add("GPU", cards.and_then(|cards| gpus(&cards, cuda?)))?,
        }
        findings.add("cores", Ok(format!("{} may be used", std::thread::available_parallelism()?)))?;
        for (topic, name) in
            [("Procgen", "procgen:starpilot"), ("Gymnasium", "gym:CartPole-v1"), ("DMC", "dmc:cartpole-balance")]
        {
            findings.add_optional(topic, environment(name))?;
        }
        cil_deploy::runtime()?.block_on(async {
            let mut replays = self.replay;
            if let Some(url) = &self.learner {
                let found = standing(url, &access).await;
                replays.extend(found.iter().flat_map(|found| &found.replays).flat_map(|shard| shard.url.parse()));
                findings
                    .add("learner", found.map(|found| format!("{url} has run {} at step {}", found.run, found.step)))?;
            }
            for url in &replays {
                findings.add("replay", replay(url, &access).await)?;
            }
            anyhow::Ok(())
        })?;
        ensure!(findings.0 == 0, "{} of the checks failed", findings.0);
        Ok(())
    }
}

fn libtorch(cuda: Option<&i64>) -> Result<String> {
    let ones = Tensor::f_ones([8, 8], (Kind::Float, Device::Cpu))?;
    ensure!(ones.f_matmul(&ones)?.f_double_value(&[0, 0])? == 8.0, "it computes a wrong product");
    Ok(cuda.map_or("works, without CUDA".into(), |major| format!("works, and is built for CUDA {major}")))
}

fn gpus(cards: &[fit::Card], cuda: i64) -> Result<String> {
    cards.iter().try_for_each(|card| card.check(cuda))?;
    DeviceChoice::Cuda(0).resolve()?;
    Ok(cards.iter().map(|card| card.name.as_str()).collect::<Vec<_>>().join(", "))
}

fn environment(name: &str) -> Result<String> {
    cil_envs::check_installed(&EnvConfig { name: name.parse().map_err(anyhow::Error::msg)?, ..EnvConfig::default() })?;
    Ok("installed".into())
}

async fn replay(url: &Url, access: &Access) -> Result<String> {
    let request = HealthCheckRequest { service: cil_proto::wire::replay_server::SERVICE_NAME.into() };
    call_once("replay", url, HealthClient::new(url.channel(access)?).check(request)).await?;
    Ok(format!("{url} is serving"))
}
