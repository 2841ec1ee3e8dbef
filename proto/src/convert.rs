//! Between core's types and their messages.

use cil_core::{Actions, EnvSpec, FrameShape, Layout, Plan, TablePlan, Ticket, Weights};
use tonic::Status;

use crate::{PROTOCOL_VERSION, table::Opening, wire};

// Both are above what a config may ask for.
const MAX_BUDGET_BYTES: u64 = 1 << 48;
const MAX_N_STEP: usize = 1024;

pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the message has no {name}")))
}

impl From<Ticket> for wire::Ticket {
    fn from(Ticket { epoch, rollout, group }: Ticket) -> Self {
        Self { epoch, rollout, group: group as u32 }
    }
}

impl From<wire::Ticket> for Ticket {
    fn from(wire::Ticket { epoch, rollout, group }: wire::Ticket) -> Self {
        Self { epoch, rollout, group: group as usize }
    }
}

impl From<Weights> for wire::Weights {
    fn from(Weights { version, values, checksum }: Weights) -> Self {
        Self { version, values, checksum }
    }
}

impl TryFrom<wire::Weights> for Weights {
    type Error = Status;

    fn try_from(wire::Weights { version, values, checksum }: wire::Weights) -> Result<Self, Status> {
        let weights = Some(Self::new(version, values)).filter(|weights| weights.checksum == checksum);
        weights.ok_or_else(|| Status::aborted(format!("the weights of version {version} arrived damaged")))
    }
}

impl From<Layout> for wire::Layout {
    fn from(Layout { steps, envs, stack, env: EnvSpec { frame, actions }, basis_values, packed }: Layout) -> Self {
        let continuous = matches!(actions, Actions::Continuous(_));
        let (Actions::Discrete(actions) | Actions::Continuous(actions)) = actions;
        let [steps, envs, stack, height, width, actions, basis_values] =
            [steps, envs, stack, frame.height, frame.width, actions, basis_values].map(|size| size as u32);
        Self { steps, envs, height, width, actions, basis_values, continuous, stack, packed }
    }
}

impl From<wire::Layout> for Layout {
    fn from(layout: wire::Layout) -> Self {
        let wire::Layout { steps, envs, height, width, actions, basis_values, continuous, stack, packed } = layout;
        let [steps, envs, stack, height, width, actions, basis_values] =
            [steps, envs, stack, height, width, actions, basis_values].map(|size| size as usize);
        let actions = if continuous { Actions::Continuous(actions) } else { Actions::Discrete(actions) };
        Self { steps, envs, stack, env: EnvSpec { frame: FrameShape { height, width }, actions }, basis_values, packed }
    }
}

impl From<Opening> for wire::Opening {
    fn from(Opening { run, parent_run, epoch, first_rollout, plan, shard, shards }: Opening) -> Self {
        Self {
            protocol_version: PROTOCOL_VERSION,
            epoch,
            layout: Some(plan.layout.into()),
            budget_bytes: plan.table_bytes as u64,
            run,
            parent_run,
            first_rollout,
            groups: plan.groups as u32,
            shard: shard as u32,
            shards: shards as u32,
            table: plan.table.map(|TablePlan { n_step, gamma, priority_exponent, pending_rollouts }| wire::TablePlan {
                pending_rollouts: pending_rollouts as u32,
                n_step: n_step as u32,
                gamma,
                priority_exponent,
            }),
        }
    }
}

impl TryFrom<wire::Opening> for Opening {
    type Error = Status;

    fn try_from(opening: wire::Opening) -> Result<Self, Status> {
        let wire::Opening { epoch, budget_bytes, run, parent_run, first_rollout, groups, shard, shards, .. } = opening;
        let layout = Layout::from(required(opening.layout, "layout")?);
        layout.check().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let table = opening.table.map(|wire::TablePlan { n_step, gamma, priority_exponent, pending_rollouts }| {
            TablePlan { pending_rollouts: pending_rollouts as usize, n_step: n_step as usize, gamma, priority_exponent }
        });
        let rules = [
            ("budget", (1..=MAX_BUDGET_BYTES).contains(&budget_bytes)),
            ("shard", shard < shards),
            ("layout's packing", layout.packed == table.is_some()),
            ("n_step", table.is_none_or(|table| (1..=MAX_N_STEP).contains(&table.n_step))),
            ("gamma", table.is_none_or(|table| (0.0..=1.0).contains(&table.gamma))),
            ("priority exponent", table.and_then(|table| table.priority_exponent).is_none_or(|power| power >= 0.0)),
        ];
        if let Some((name, _)) = rules.into_iter().find(|(_, holds)| !holds) {
            return Err(Status::invalid_argument(format!("the opening's {name} is out of range")));
        }
        let plan = Plan { layout, groups: groups as usize, table_bytes: budget_bytes as usize, table };
        Ok(Self { run, parent_run, epoch, first_rollout, plan, shard: shard as usize, shards: shards as usize })
    }
}
