use anyhow::Result;
use cil_actor::Resources;
use cil_deploy::Credentials;
use cil_proto::connection::Url;
use futures::future::try_join_all;
use tch::Device;

/// Many actors in one process, each with one thread and its own connections, to load a learner
#[derive(clap::Args)]
pub struct Actors {
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7070")]
    learner: Url,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    count: u16,
    #[command(flatten)]
    credentials: Credentials,
}

impl Actors {
    pub fn run(self) -> Result<()> {
        let (access, resources) = (self.credentials.load()?, Resources { threads: 1, device: Device::Cpu });
        let actors = (0..self.count).map(|_| {
            let (url, access) = (self.learner.clone(), access.clone());
            async move { tokio::spawn(async move { cil_actor::serve(&url, &access, resources).await }).await? }
        });
        cil_deploy::runtime()?.block_on(try_join_all(actors)).map(drop)
    }
}
