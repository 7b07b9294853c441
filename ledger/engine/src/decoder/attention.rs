//! Grouped-query attention with rotary positions.

use ledger_kernels::{Activation, Backend, Result, Shaped};

use super::Step;
use crate::pass::{Batch, LayerState};
use crate::spec::{Attention, Latent, Projections};
use crate::variant::QuantisedCache;

/// The queries, keys and values, and any gate of the output.
type Projected<Tensor> = ([Tensor; 3], Option<Tensor>);

/// Pairs of columns, from and to, that copy values within each of `heads`. The lengths of a head are those in the
/// source and in the result; a source of 0 is shared by all.
fn by_head(
    heads: usize,
    [from_dim, to_dim]: [usize; 2],
    pairs: impl Iterator<Item = (usize, usize)> + Clone,
) -> Vec<[u32; 2]> {
    let of_head = |head: usize| {
        pairs
            .clone()
            .map(move |(from, to)| [(head * from_dim + from) as u32, (head * to_dim + to) as u32])
    };
    (0..heads).flat_map(of_head).collect()
}

impl<B: Backend> Step<'_, B> {
    pub(super) fn attention(
        &self,
        attention: &Attention,
        layer: usize,
        batch: &mut Batch<'_, B>,
        x: &B::Tensor,
    ) -> Result<B::Tensor> {
        let (ops, shape) = (self.ops, &attention.shape);
        let ([mut q, mut k, mut v], gate) = self.project(attention, x)?;
        if let Some([q_norm, k_norm]) = &attention.norms {
            (q, k) = (self.norm(q_norm, &q)?, self.norm(k_norm, &k)?);
        }
        k = self.cached(k, |cache| cache.keys && cache.before_rotation)?;
        if let Some(table) = attention.rotary {
            q = self.rotate(q, shape.head_dim, table, batch)?;
            k = self.rotate(k, shape.head_dim, table, batch)?;
        }
        k = self.cached(k, |cache| cache.keys && !cache.before_rotation)?;
        v = self.cached(v, |cache| cache.values)?;

        let start = |capacity| ops.backend.cache(shape, capacity).map(LayerState::KvCache);
        let mut caches = batch.spans(layer, start, |state| match state {
            LayerState::KvCache(cache) => Some(cache),
            LayerState::Recurrent(_) => None,
        })?;
        let sinks = attention
            .sinks
            .as_ref()
            .map(|sinks| self.weights.vector(sinks));
        // (tokens, heads × head_dim)
        let mut mixed =
            ops.rounded(
                ops.backend
                    .attend(shape, [&q, &k, &v], sinks, &mut caches)?,
            )?;
        if let Some(gate) = gate {
            mixed = ops.gated(mixed, &gate, Activation::Sigmoid)?;
        }
        if let Projections::Latent(latent) = &attention.projections {
            mixed = self.columns(&mixed, 0, latent.value_dim, shape.head_dim)?;
        }
        self.linear(&attention.output, &mixed)
    }

    /// `x`, quantised if a planted fault of the cache `reaches` it.
    fn cached(&self, x: B::Tensor, reaches: fn(&QuantisedCache) -> bool) -> Result<B::Tensor> {
        let Some(cache) = self.decoder.files.faults.cache.filter(reaches) else {
            return Ok(x);
        };
        let mut values = self.ops.backend.read(&x)?;
        for row in values.chunks_mut(x.columns()) {
            cache.quantiser.round(row);
        }
        self.ops
            .rounded(self.ops.backend.tensor(&values, x.columns())?)
    }

    fn project(&self, attention: &Attention, x: &B::Tensor) -> Result<Projected<B::Tensor>> {
        let shape = &attention.shape;
        let dim = shape.head_dim;
        Ok(match &attention.projections {
            Projections::Separate { qkv, gated: false } => (self.linears(qkv, x)?, None),
            Projections::Separate { qkv, gated: true } => {
                let [both, k, v] = self.linears(qkv, x)?;
                let half = |start| self.columns(&both, start, dim, 2 * dim);
                ([half(0)?, k, v], Some(half(dim)?))
            }
            Projections::Fused { qkv, by_head } => {
                let all = self.linear(qkv, x)?;
                let (queries, keys) = if *by_head {
                    (dim, dim)
                } else {
                    (shape.heads * dim, shape.kv_heads * dim)
                };
                let part = |start, width| self.columns(&all, start, width, queries + 2 * keys);
                (
                    [
                        part(0, queries)?,
                        part(queries, keys)?,
                        part(queries + keys, keys)?,
                    ],
                    None,
                )
            }
            Projections::Latent(latent) => (self.expand(latent, shape, x)?, None),
        })
    }

    /// Whole heads from low-rank projections. Each has its rotated part first, and zeros after its end.
    fn expand(
        &self,
        latent: &Latent,
        shape: &ledger_kernels::Attention,
        x: &B::Tensor,
    ) -> Result<[B::Tensor; 3]> {
        let (backend, heads, dim) = (&self.ops.backend, shape.heads, shape.head_dim);
        let &Latent {
            plain_dim,
            rotated_dim,
            value_dim,
            ..
        } = latent;
        let queries = match &latent.q_down {
            Some((down, norm)) => {
                self.linear(&latent.q_up, &self.norm(norm, &self.linear(down, x)?)?)?
            }
            None => self.linear(&latent.q_up, x)?,
        };
        let (compressed, rank) = (self.linear(&latent.kv_down, x)?, latent.kv_up.inputs);
        let normed = self.norm(
            &latent.kv_norm,
            &self.columns(&compressed, 0, rank, rank + rotated_dim)?,
        )?;
        let expanded = self.linear(&latent.kv_up, &normed)?; // (tokens, heads × (plain_dim + value_dim))

        let run = |from: usize, to: usize, len: usize| (from..).zip(to..to + len);
        let blank = || backend.zeros(x.rows(), heads * dim);
        let (mut q, mut k, mut v) = (blank()?, blank()?, blank()?);
        let (query_dims, expanded_dims) =
            ([plain_dim + rotated_dim, dim], [plain_dim + value_dim, dim]);
        let query_parts = run(plain_dim, 0, rotated_dim).chain(run(0, rotated_dim, plain_dim));
        backend.copy_columns(&mut q, &queries, &by_head(heads, query_dims, query_parts))?;
        backend.copy_columns(
            &mut k,
            &compressed,
            &by_head(heads, [0, dim], run(rank, 0, rotated_dim)),
        )?;
        backend.copy_columns(
            &mut k,
            &expanded,
            &by_head(heads, expanded_dims, run(0, rotated_dim, plain_dim)),
        )?;
        backend.copy_columns(
            &mut v,
            &expanded,
            &by_head(heads, expanded_dims, run(plain_dim, 0, value_dim)),
        )?;
        Ok([q, k, v])
    }

    /// Rotates each head by its token's position. Queries and keys are reordered alike, which changes no product.
    fn rotate(
        &self,
        mut x: B::Tensor,
        dim: usize,
        table: usize,
        batch: &mut Batch<'_, B>,
    ) -> Result<B::Tensor> {
        let (backend, rotary) = (&self.ops.backend, &self.decoder.spec().rotaries[table]);
        if !batch.cos_sin.contains_key(&table) {
            let values = rotary.cos_sin(&self.decoder.frequencies[table], &batch.positions());
            batch.cos_sin.insert(
                table,
                self.ops.rounded(backend.tensor(&values, rotary.dim)?)?,
            );
        }
        if rotary.interleaved {
            let pairs = by_head(
                x.columns() / dim,
                [dim; 2],
                (0..dim).map(|to| (rotary.source_of(to), to)),
            );
            let mut reordered = backend.zeros(x.rows(), x.columns())?;
            backend.copy_columns(&mut reordered, &x, &pairs)?;
            x = reordered;
        }
        backend.rotate(&mut x, dim, &batch.cos_sin[&table])?;
        self.ops.rounded(x)
    }
}
