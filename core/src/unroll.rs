//! What one group did in one rollout.

use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{End, EnvSpec, MAX_ACTIONS, MAX_SIDE, MAX_STACK, Ticket};

/// The largest unroll that any role accepts.
pub const MAX_UNROLL_BYTES: usize = 1 << 30;
/// An upper bound on one environment's saved state, beside its observation.
const MAX_ENV_STATE_BYTES: usize = 1 << 20;

/// The shape of every unroll of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub steps: usize,
    pub envs: usize,
    /// Frames in an observation.
    pub stack: usize,
    pub env: EnvSpec,
    /// `i16` values in one observation's bases; 0 without CiL.
    pub basis_values: usize,
    /// Whether [`Columns::packed`] stands in for the frames and bases.
    pub packed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Episode {
    /// The sum of raw rewards.
    pub reward: f32,
    pub length: u32,
    /// 0 or 1.
    pub success: u32,
}

impl Episode {
    /// Adds a step. If the step ends the episode, returns it and starts the next.
    pub fn advance(&mut self, reward: f32, end: End, success: bool) -> Option<Self> {
        // A sum of finite rewards saturates, because JSON cannot hold an infinite return.
        let reward = (self.reward + reward).clamp(f32::MIN, f32::MAX);
        *self = Self { reward, length: self.length.saturating_add(1), success: success.into() };
        (end != End::Continues).then(|| std::mem::take(self))
    }
}

/// The parts of an unroll, for T steps of E environments with K truncations. Values are little-endian.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns<C = Bytes> {
    /// `u8 [stack + T, E, H, W, 3]`: the older frames of observation 0, then the newest of observations 0 to T.
    pub frames: C,
    /// `i16 [T + 1, E, basis_values]`
    pub bases: C,
    /// `f32 [T, E, width]`
    pub actions: C,
    /// `f32 [T, E]`, under the acting weights.
    pub log_probs: C,
    /// `f32 [T, E]`, under the acting weights.
    pub values: C,
    /// `f32 [T, E]`
    pub rewards: C,
    /// [`End`] `[T, E]`
    pub ends: C,
    /// `u8 [K, H, W, 3]`: the true last frame of each truncated episode, in the order of `ends`.
    pub last_frames: C,
    /// `i16 [K, basis_values]`
    pub last_bases: C,
    /// An [`Episode`] for each end, in the same order.
    pub episodes: C,
    /// All that another actor needs to go on with the group. Only actors read it.
    pub state: C,
    /// One byte: see [`Unroll::is_fresh`].
    pub fresh: C,
    /// For a table: the frames and bases that no earlier unroll held, compressed. Empty once the table has them.
    pub packed: C,
}

macro_rules! columns {
    ($($name:ident),*) => {
        const COLUMN_NAMES: [&str; COLUMN_COUNT] = [$(stringify!($name)),*];

        impl<C> Columns<C> {
            pub fn from_array([$($name),*]: [C; COLUMN_COUNT]) -> Self {
                Self { $($name),* }
            }

            pub fn each(&self) -> [&C; COLUMN_COUNT] {
                [$(&self.$name),*]
            }
        }
    };
}

pub const COLUMN_COUNT: usize = 13;
columns!(
    frames,
    bases,
    actions,
    log_probs,
    values,
    rewards,
    ends,
    last_frames,
    last_bases,
    episodes,
    state,
    fresh,
    packed
);

impl Columns<usize> {
    pub fn total(&self) -> usize {
        self.each().into_iter().sum()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UnrollError {
    #[error("the unroll's shape is empty or past the limit of 1 GiB: {0:?}")]
    Shape(Layout),
    #[error("the unroll's `{column}` has {actual} bytes where its shape needs {expected}")]
    Length { column: &'static str, actual: usize, expected: usize },
    #[error("the unroll's `{0}` holds a value that is out of range or not finite")]
    Value(&'static str),
}

impl Layout {
    pub fn transitions(&self) -> usize {
        self.steps * self.envs
    }

    pub fn frame_bytes(&self) -> usize {
        self.env.frame.bytes()
    }

    /// The bytes of a whole stack.
    pub fn observation_bytes(&self) -> usize {
        self.stack * self.frame_bytes()
    }

    /// `[stack, H, W, 3]`
    pub fn observation_shape(&self) -> [usize; 4] {
        [self.stack, self.env.frame.height, self.env.frame.width, 3]
    }

    pub fn basis_bytes(&self) -> usize {
        self.basis_values * size_of::<i16>()
    }

    /// The bytes of one step's frame and bases.
    pub fn image_bytes(&self) -> usize {
        self.frame_bytes() + self.basis_bytes()
    }

    /// The frames in an unroll's `frames`.
    pub fn frame_count(&self) -> usize {
        (self.stack + self.steps) * self.envs
    }

    fn lengths(&self, truncations: usize, episodes: usize, state: usize, packed: usize) -> Columns<usize> {
        let count = self.transitions();
        let (frame, basis) = if self.packed { (0, 0) } else { (self.frame_bytes(), self.basis_bytes()) };
        Columns {
            frames: self.frame_count() * frame,
            bases: (count + self.envs) * basis,
            actions: count * self.env.actions.width() * 4,
            log_probs: count * 4,
            values: count * 4,
            rewards: count * 4,
            ends: count,
            last_frames: truncations * frame,
            last_bases: truncations * basis,
            episodes: episodes * size_of::<Episode>(),
            state,
            fresh: 1,
            packed: if self.packed { packed } else { 0 },
        }
    }

    fn max_state_bytes(&self) -> usize {
        MAX_ENV_STATE_BYTES * (1 + self.envs) + self.envs * self.stack * self.image_bytes()
    }

    /// Noise grows a little when it is packed.
    fn max_packed_bytes(&self) -> usize {
        (2 * self.transitions() + self.envs) * (self.image_bytes() * 9 / 8 + 256)
    }

    /// The largest unroll before packing, its state aside, if each environment is truncated `truncations` times.
    pub fn max_bytes(&self, truncations: usize) -> usize {
        Self { packed: false, ..*self }.lengths(truncations * self.envs, self.transitions(), 0, 0).total()
    }

    /// Refuses a shape that no run has. Sizes can be computed from any other without overflow.
    pub fn check(&self) -> Result<(), UnrollError> {
        let EnvSpec { frame, actions } = self.env;
        let sides = [
            (self.steps, 1 << 16),
            (self.envs, 1 << 16),
            (self.stack, MAX_STACK),
            (frame.height, MAX_SIDE),
            (frame.width, MAX_SIDE),
            (actions.width(), MAX_ACTIONS),
        ];
        let sane = sides.iter().all(|&(side, most)| (1..=most).contains(&side)) && self.basis_values <= 1 << 28;
        if sane && self.max_bytes(0) <= MAX_UNROLL_BYTES { Ok(()) } else { Err(UnrollError::Shape(*self)) }
    }

    /// Refuses lengths that this shape cannot have, so that nothing is allocated for them.
    pub fn check_lengths(&self, lengths: &Columns<usize>) -> Result<(), UnrollError> {
        self.check()?;
        let truncations = (lengths.last_frames / self.frame_bytes()).min(self.transitions());
        let episodes = (lengths.episodes / size_of::<Episode>()).min(self.transitions());
        let (state, packed) = (lengths.state.min(self.max_state_bytes()), lengths.packed.min(self.max_packed_bytes()));
        compare(lengths, &self.lengths(truncations, episodes, state, packed))
    }
}

fn compare(actual: &Columns<usize>, expected: &Columns<usize>) -> Result<(), UnrollError> {
    let mut columns = COLUMN_NAMES.into_iter().zip(actual.each()).zip(expected.each());
    match columns.find(|((_, actual), expected)| actual != expected) {
        Some(((column, &actual), &expected)) => Err(UnrollError::Length { column, actual, expected }),
        None => Ok(()),
    }
}

/// Immutable, and consistent with its layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Unroll {
    ticket: Ticket,
    weights_version: u64,
    layout: Layout,
    columns: Columns,
}

impl Unroll {
    pub fn new(ticket: Ticket, weights_version: u64, layout: Layout, columns: Columns) -> Result<Self, UnrollError> {
        let unroll = Self { ticket, weights_version, layout, columns };
        let (columns, lengths) = (&unroll.columns, unroll.lengths());
        layout.check_lengths(&lengths)?;
        let count = |end: End| columns.ends.iter().filter(|&&value| value == end as u8).count();
        let episodes = count(End::Terminated) + count(End::Truncated);
        let finite = |column: &Bytes| values::<f32>(column).all(f32::is_finite);
        let checks = [
            ("ends", episodes + count(End::Continues) == layout.transitions()),
            ("actions", values(&columns.actions).all(|value| layout.env.actions.admits(value))),
            ("fresh", columns.fresh[0] <= 1),
            ("log_probs", finite(&columns.log_probs)),
            ("values", finite(&columns.values)),
            ("rewards", finite(&columns.rewards)),
        ];
        if let Some((column, _)) = checks.into_iter().find(|(_, holds)| !holds) {
            return Err(UnrollError::Value(column));
        }
        compare(&lengths, &layout.lengths(count(End::Truncated), episodes, lengths.state, lengths.packed))?;
        Ok(unroll)
    }

    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn weights_version(&self) -> u64 {
        self.weights_version
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    pub fn lengths(&self) -> Columns<usize> {
        Columns::from_array(self.columns.each().map(Bytes::len))
    }

    pub fn ends(&self) -> impl Iterator<Item = End> {
        self.columns.ends.iter().map(|&end| [End::Continues, End::Terminated, End::Truncated][end as usize])
    }

    /// Whether observation 0 starts new episodes. If not, it is observation T of the group's previous unroll.
    pub fn is_fresh(&self) -> bool {
        self.columns.fresh[0] == 1
    }

    /// The same steps with `packed` in place of their frames and bases. With an empty one it is a table's receipt.
    pub fn into_packed(self, packed: Bytes) -> Self {
        let [frames, bases, last_frames, last_bases] = Default::default();
        let columns = Columns { frames, bases, last_frames, last_bases, packed, ..self.columns };
        Self { layout: Layout { packed: true, ..self.layout }, columns, ..self }
    }

    /// `[T + 1, E, stack]`: where in `frames` each observation's frames are, oldest first. An episode's first frame
    /// stands in for those before it.
    pub fn stacks(&self) -> Vec<usize> {
        let Layout { envs, stack, .. } = self.layout;
        let mut frames: Vec<_> = (0..envs).flat_map(|env| (0..stack).map(move |row| row * envs + env)).collect();
        for (before, end) in self.ends().enumerate() {
            let newest = before + stack * envs;
            match end {
                End::Continues => frames.extend_from_within(before * stack + 1..(before + 1) * stack),
                _ => frames.extend(std::iter::repeat_n(newest, stack - 1)),
            }
            frames.push(newest);
        }
        frames
    }
}

/// A column's values. Bytes off the network need not be aligned.
pub fn values<T: Pod>(column: &[u8]) -> impl Iterator<Item = T> {
    column.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Turns values into a column without copying them.
pub fn column<T: Pod + Send>(values: Vec<T>) -> Bytes {
    struct Owner<T>(Vec<T>);
    impl<T: Pod> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Owner(values))
}

impl Unroll {
    /// For tests: a valid unroll whose frames count upward from its group's number, and whose episodes never end.
    pub fn example(ticket: Ticket, layout: Layout) -> Self {
        let lengths = layout.lengths(0, 0, 3, 0);
        let mut columns = Columns::from_array(lengths.each().map(|&length| Bytes::from(vec![0; length])));
        columns.frames = (0..lengths.frames).map(|index| ((index + ticket.group) % 251) as u8).collect();
        Self::new(ticket, ticket.rollout, layout, columns).expect("a consistent example")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Actions, FrameShape};

    const LAYOUT: Layout = Layout {
        steps: 2,
        envs: 1,
        env: EnvSpec { frame: FrameShape { height: 2, width: 3 }, actions: Actions::Discrete(4) },
        stack: 1,
        basis_values: 9,
        packed: false,
    };

    fn refusal(change: impl FnOnce(&mut Columns)) -> String {
        let mut columns = Unroll::example(Ticket::default(), LAYOUT).columns;
        change(&mut columns);
        Unroll::new(Ticket::default(), 0, LAYOUT, columns).unwrap_err().to_string()
    }

    #[test]
    fn inconsistent_columns_are_refused_by_name() {
        assert!(refusal(|c| c.frames.truncate(53)).contains("`frames` has 53 bytes where its shape needs 54"));
        assert!(refusal(|c| c.ends = vec![0, 2].into()).contains("`last_frames` has 0 bytes"));
        assert!(refusal(|c| c.ends = vec![1, 0].into()).contains("`episodes`"));
        assert!(refusal(|c| c.ends = vec![3, 0].into()).contains("`ends`"));
        assert!(refusal(|c| c.actions = column(vec![0f32, 0.5])).contains("`actions`"));
        assert!(refusal(|c| c.rewards = column(vec![0.0, f32::NAN])).contains("`rewards`"));
    }

    #[test]
    fn a_stack_never_reaches_back_past_its_episodes_start() {
        let layout = Layout { steps: 3, envs: 2, stack: 3, ..LAYOUT };
        let mut columns = Unroll::example(Ticket::default(), layout).columns;
        (columns.ends, columns.episodes) = (vec![0, 1, 0, 0, 0, 0].into(), column(vec![Episode::default()]));
        let stacks = Unroll::new(Ticket::default(), 0, layout, columns).unwrap().stacks();
        let by_step = [[0, 2, 4, 1, 3, 5], [2, 4, 6, 7, 7, 7], [4, 6, 8, 7, 7, 9], [6, 8, 10, 7, 9, 11]];
        assert_eq!(stacks, by_step.as_flattened());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn huge_shapes_are_refused_without_overflow(bits in prop::array::uniform5(0..64u32)) {
            let [steps, envs, height, width, basis_values] = bits.map(|bits| 1usize << bits);
            let env = EnvSpec { frame: FrameShape { height, width }, ..LAYOUT.env };
            let layout = Layout { steps, envs, env, basis_values, ..LAYOUT };
            prop_assert!(layout.check_lengths(&Columns::default()).is_err());
        }
    }
}
