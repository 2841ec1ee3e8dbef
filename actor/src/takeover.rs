//! How a group passes from one unroll to the next, on whichever thread or actor that is.
//!
//! Native environments travel inside the group's state. Hosted ones cannot, so the actor keeps them and the state holds
//! only a token. Whoever lacks the environments with that token starts fresh episodes.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use cil_core::{
    Episode, Lease, Stacks,
    config::Config,
    seed::{Generator, Stream, generator},
};
use cil_envs::VecEnv;
use serde::{Deserialize, Serialize};

/// A group between two steps.
pub struct Group {
    pub envs: Box<dyn VecEnv>,
    pub stacks: Stacks,
    /// Of `stacks`. They carry over to the next unroll, so that they are not computed again.
    pub bases: Vec<i16>,
    pub exploration: Generator,
    /// Each environment's episode so far.
    pub running: Vec<Episode>,
}

#[derive(Serialize, Deserialize)]
struct State<'a> {
    envs: &'a [u8],
    frames: &'a [u8],
    bases: &'a [u8],
    exploration: Generator,
    running: Vec<Episode>,
}

struct Kept {
    token: [u8; 8],
    rollout: u64,
    group: Group,
}

/// A clone shares the hosted groups, and has its own native environments.
pub struct Keeper {
    config: Config,
    /// The group that this thread played last, whose environments become those of the next.
    spare: Option<Group>,
    hosted: Arc<Mutex<HashMap<usize, Kept>>>,
}

impl Clone for Keeper {
    fn clone(&self) -> Self {
        Self { config: self.config.clone(), spare: None, hosted: self.hosted.clone() }
    }
}

impl Keeper {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), spare: None, hosted: Default::default() }
    }

    /// The lease's group, and whether it is fresh. A fresh group's bases are still to be computed.
    pub fn take(&mut self, lease: &Lease, attempt: u64) -> Result<(Group, bool)> {
        if self.config.env.name.is_hosted() {
            let kept = self.take_hosted(lease);
            let fresh = kept.is_none();
            let mut group = kept.map_or_else(|| self.start(lease, attempt), Ok)?;
            group.envs.set_time_limit(self.config.time_limit_in(lease.ticket.rollout));
            return Ok((group, fresh));
        }
        if lease.state.is_empty() {
            return Ok((self.start(lease, attempt)?, true));
        }
        let mut group = self.spare.take().map_or_else(|| self.start(lease, attempt), Ok)?;
        let state: State = postcard::from_bytes(&lease.state).context("the group's state is damaged")?;
        let lengths = (group.stacks.frames.len(), size_of_val(&group.bases[..]), group.running.len());
        ensure!(
            lengths == (state.frames.len(), state.bases.len(), state.running.len()),
            "the group's state does not fit the run"
        );
        group.envs.restore(state.envs)?;
        group.stacks.frames.copy_from_slice(state.frames);
        bytemuck::cast_slice_mut(&mut group.bases).copy_from_slice(state.bases);
        Ok((Group { exploration: state.exploration, running: state.running, ..group }, false))
    }

    fn take_hosted(&self, lease: &Lease) -> Option<Group> {
        let mut hosted = self.hosted.lock().expect("no panic under this lock");
        let kept = hosted.remove(&lease.ticket.group);
        // A group that has missed a rollout here has moved to another actor.
        let moved: Vec<_> = hosted.extract_if(|_, kept| kept.rollout + 1 < lease.ticket.rollout).collect();
        drop((hosted, moved));
        kept.filter(|kept| kept.token == lease.state[..]).map(|kept| kept.group)
    }

    fn start(&self, lease: &Lease, attempt: u64) -> Result<Group> {
        let (config, layout) = (&self.config, self.config.layout());
        let index = lease.ticket.group as u64 + (lease.ticket.rollout << 16) + (attempt << 58);
        let stream = |stream| generator(config.seed, stream, index);
        let first_index = lease.ticket.group * layout.envs;
        let mut envs = cil_envs::make(&config.env, first_index..first_index + layout.envs, stream(Stream::Envs))?;
        let mut firsts = vec![0; layout.envs * layout.frame_bytes()];
        envs.observe(&mut firsts);
        Ok(Group {
            envs,
            stacks: Stacks::new(layout.env.frame, layout.stack, &firsts),
            bases: vec![0; layout.envs * layout.basis_values],
            exploration: stream(Stream::Actions),
            running: vec![Episode::default(); layout.envs],
        })
    }

    /// Returns the state that the group's next lease will bring.
    pub fn put_back(&mut self, lease: &Lease, mut group: Group) -> Result<Vec<u8>> {
        if self.config.env.name.is_hosted() {
            let token = RandomState::new().hash_one(()).to_le_bytes();
            let kept = Kept { token, rollout: lease.ticket.rollout, group };
            let _replaced = self.hosted.lock().expect("no panic under this lock").insert(lease.ticket.group, kept);
            return Ok(token.into());
        }
        let state = postcard::to_stdvec(&State {
            envs: &group.envs.save(),
            frames: &group.stacks.frames,
            bases: bytemuck::cast_slice(&group.bases),
            exploration: group.exploration.clone(),
            running: group.running.clone(),
        })?;
        self.spare = Some(group);
        Ok(state)
    }
}
