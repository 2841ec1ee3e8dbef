//! Shares a minibatch among the CPU's cores in such a way that their number cannot change the result.

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use tch::Tensor;

pub struct Shards {
    pool: ThreadPool,
    /// Samples in a shard. `None` keeps a minibatch whole, on the calling thread.
    size: Option<usize>,
}

impl Shards {
    pub fn new(threads: usize, size: Option<usize>) -> Result<Self> {
        let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|index| format!("cil-learner-{index}"));
        Ok(Self { pool: pool.start_handler(|_| cil_torch::init_thread()).build()?, size })
    }

    pub fn pool(&self) -> &ThreadPool {
        &self.pool
    }

    /// The results of `work` on the shards of `indices`, in their order. Each shard gets a clone of `inputs`.
    pub fn map<'a, I: Clone + Send>(
        &'a self,
        inputs: &'a I,
        indices: &Tensor,
        work: impl Fn(&I, &Tensor) -> Tensor + Sync + 'a,
    ) -> impl Iterator<Item = Tensor> + 'a {
        let shards = self.size.map_or_else(|| vec![indices.shallow_clone()], |size| indices.split(size as i64, 0));
        // Waves bound the results that wait for their turn.
        let wave = 16 * self.pool.current_num_threads();
        (0..shards.len()).step_by(wave).flat_map(move |first| {
            if self.size.is_none() {
                return vec![work(inputs, &shards[first])];
            }
            let jobs: Vec<_> =
                shards[first..].iter().take(wave).map(|shard| (inputs.clone(), shard.shallow_clone())).collect();
            let run = |(inputs, shard)| work(&inputs, &shard);
            self.pool.install(|| jobs.into_par_iter().with_max_len(1).map(run).collect())
        })
    }

    /// Their sum, added in that order.
    pub fn sum<I: Clone + Send>(
        &self,
        inputs: &I,
        indices: &Tensor,
        work: impl Fn(&I, &Tensor) -> Tensor + Sync,
    ) -> Tensor {
        let add = |mut sum: Tensor, part| {
            sum += part;
            sum
        };
        self.map(inputs, indices, work).reduce(add).expect("a minibatch is not empty")
    }
}
