use std::{future::pending, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use cil_core::config::ConfigError;
use cil_deploy::{Address, Monitor, ServerCredentials, Stop};
use cil_nets::Snapshot;
use cil_proto::{
    access::Access,
    connection::{Url, await_work},
    snapshots::{Parcel, Version},
};
use cil_pull::Source;
use cil_serve::Server;
use futures::FutureExt;

use crate::roles::Cores;

/// How long the calls that are under way get after SIGTERM.
const DRAIN: Duration = Duration::from_secs(5);

/// Answer gRPC calls with a policy's actions until SIGTERM
#[derive(clap::Args)]
pub struct Serve {
    /// A .safetensors file, a run folder, or the URL of a learner to follow
    #[arg(value_name = "SNAPSHOT|URL")]
    source: String,
    /// What to follow: best or latest [default: best]
    #[arg(long)]
    version: Option<Version>,
    /// HOST:PORT, or a port for loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7072")]
    listen: Address,
    #[command(flatten)]
    cores: Cores,
    #[command(flatten)]
    credentials: ServerCredentials,
    #[command(flatten)]
    monitor: Monitor,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        cil_torch::init_thread();
        let learner = match self.source.parse::<Url>() {
            Err(why) if self.source.contains("://") => bail!(ConfigError::new(format!("{}: {why}", self.source))),
            url => url.ok().filter(|_| !Path::new(&self.source).exists()),
        };
        let problem = ConfigError::new("--version is for following a learner's URL, and a file has only one");
        ensure!(learner.is_some() || self.version.is_none(), problem);
        let version = self.version.unwrap_or(Version::Best).followable().map_err(ConfigError::new)?;
        cil_deploy::runtime()?.block_on(async {
            let mut stop = Stop::listen()?;
            let stopped = stop.requested().map(|()| cil_deploy::set_ready(false)).shared();
            let access = self.credentials.load()?;
            self.monitor.start(&access).await?;
            let server = Server::new(self.cores.count());
            if learner.is_none() {
                server.switch_to(&Snapshot::load(self.source.as_ref())?)?;
            }
            let listener = self.listen.listen("the policy", &access).await?;
            tokio::select! {
                result = server.services(&access).serve(listener, stopped.clone()) => result,
                result = follow(&server, learner, version, &access) => result,
                () = stopped.then(|()| tokio::time::sleep(DRAIN)) => Ok(()),
            }
        })
    }
}

/// Ends only if no snapshot is to be had. With one, the server goes on whatever becomes of the learner.
async fn follow(server: &Server, learner: Option<Url>, version: Version, access: &Access) -> Result<()> {
    let Some(url) = learner else { return pending().await };
    let mut source = Source::new(&url, access)?;
    let switch = async |Parcel { file, .. }| {
        server.switch_to(&Snapshot::parse(&file).context("cannot read the learner's snapshot")?)
    };
    let error = loop {
        if let Err(error) = source.follow(version, switch).await {
            break error;
        }
        tracing::info!("the run is complete, so this snapshot stays");
        await_work(&url, access).await?;
    };
    ensure!(server.has_snapshot(), error);
    tracing::warn!("{error:#}; this snapshot stays");
    pending().await
}
