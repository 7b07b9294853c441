//! The definition of every operation: one value at a time, with no regard for speed.

use crate::math::{self, Fma, Software, exp, sigmoid, silu, softplus};
use crate::rows::{self, BLOCK, Mass, dot};
use crate::{
    Activation, Attention, Backend, Columns, Delta, DeltaGates, Dtype, HostTensor, Result, Shaped,
    Softmax, Span, Weights,
};

type F = Software;

/// The back end whose bits all others must give.
#[derive(Clone, Copy, Debug)]
pub struct Scalar;

impl Backend for Scalar {
    type Tensor = HostTensor;
    type Matrix = HostTensor;
    /// Keys and values, with a row for each position.
    type Cache = [HostTensor; 2];

    fn tensor(&self, values: &[f32], columns: usize) -> Result<HostTensor> {
        Ok(HostTensor {
            columns,
            values: values.to_vec(),
        })
    }

    fn zeros(&self, rows: usize, columns: usize) -> Result<HostTensor> {
        Ok(HostTensor::zeros(rows, columns))
    }

    fn read(&self, x: &HostTensor) -> Result<Vec<f32>> {
        Ok(x.values.clone())
    }

    fn matrix(&self, weights: &Weights<'_>) -> Result<HostTensor> {
        let values = (0..weights.outputs).flat_map(|output| weights.values(output));
        Ok(HostTensor {
            columns: weights.inputs,
            values: values.collect(),
        })
    }

    fn cache(&self, shape: &Attention, _capacity: usize) -> Result<Self::Cache> {
        Ok([(); 2].map(|()| HostTensor::zeros(0, shape.kv_heads * shape.head_dim)))
    }

    fn embed(&self, table: &HostTensor, ids: &[u32]) -> Result<HostTensor> {
        self.select_rows(table, ids)
    }

    fn select_rows(&self, x: &HostTensor, rows: &[u32]) -> Result<HostTensor> {
        let rows: Vec<_> = rows.iter().map(|&row| x.row(row as usize)).collect();
        Ok(HostTensor {
            columns: x.columns,
            values: rows.concat(),
        })
    }

    fn select_columns(
        &self,
        x: &HostTensor,
        Columns {
            start,
            width,
            period,
        }: Columns,
    ) -> Result<HostTensor> {
        let runs: Vec<_> = x
            .values
            .chunks(period)
            .map(|run| &run[start..start + width])
            .collect();
        Ok(HostTensor {
            columns: x.columns / period * width,
            values: runs.concat(),
        })
    }

    fn linear(
        &self,
        x: &HostTensor,
        weights: &HostTensor,
        bias: Option<&HostTensor>,
    ) -> Result<HostTensor> {
        assert_eq!(x.columns, weights.columns);
        let mut out = HostTensor::zeros(x.rows(), weights.rows());
        for row in 0..x.rows() {
            for (output, out) in out.row_mut(row).iter_mut().enumerate() {
                let (x, weights) = (x.row(row), weights.row(output));
                let product = dot::<F>(x.len(), |i| (x[i], weights[i]));
                *out = bias.map_or(product, |bias| product + bias.values[output]);
            }
        }
        Ok(out)
    }

    fn add(&self, x: &mut HostTensor, y: &HostTensor, scale: f32) -> Result<()> {
        x.values
            .iter_mut()
            .zip(&y.values)
            .for_each(|(x, &y)| *x = F::fma(scale, y, *x));
        Ok(())
    }

    fn add_rows(
        &self,
        x: &mut HostTensor,
        y: &HostTensor,
        rows: &[u32],
        weights: &[f32],
    ) -> Result<()> {
        for (index, (&row, &weight)) in rows.iter().zip(weights).enumerate() {
            for (x, &y) in x.row_mut(row as usize).iter_mut().zip(y.row(index)) {
                *x = F::fma(weight, y, *x);
            }
        }
        Ok(())
    }

    fn copy_columns(&self, x: &mut HostTensor, y: &HostTensor, pairs: &[[u32; 2]]) -> Result<()> {
        for row in 0..x.rows() {
            for &[from, to] in pairs {
                x.row_mut(row)[to as usize] = y.row(row)[from as usize];
            }
        }
        Ok(())
    }

    fn scale(&self, x: &mut HostTensor, factor: f32) -> Result<()> {
        x.values.iter_mut().for_each(|x| *x *= factor);
        Ok(())
    }

    fn cap(&self, x: &mut HostTensor, limit: f32) -> Result<()> {
        x.values
            .iter_mut()
            .for_each(|x| *x = math::cap::<F>(*x, limit));
        Ok(())
    }

    fn clamped_gate(
        &self,
        x: &mut HostTensor,
        gate: &HostTensor,
        alpha: f32,
        limit: f32,
    ) -> Result<()> {
        for (x, &gate) in x.values.iter_mut().zip(&gate.values) {
            *x = math::clamped_gate::<F>(*x, gate, alpha, limit);
        }
        Ok(())
    }

    fn activate(&self, x: &mut HostTensor, f: Activation) -> Result<()> {
        x.values.iter_mut().for_each(|x| *x = f.of::<F>(*x));
        Ok(())
    }

    fn gate(&self, x: &mut HostTensor, gate: &HostTensor, f: Activation) -> Result<()> {
        x.values
            .iter_mut()
            .zip(&gate.values)
            .for_each(|(x, &gate)| *x *= f.of::<F>(gate));
        Ok(())
    }

    fn round(&self, x: &mut HostTensor, dtype: Dtype) -> Result<()> {
        x.values.iter_mut().for_each(|x| *x = dtype.round(*x));
        Ok(())
    }

    fn rms_norm(&self, x: &HostTensor, weight: &HostTensor, epsilon: f32) -> Result<HostTensor> {
        let mut out = x.clone();
        for (x, out) in x
            .values
            .chunks(weight.columns)
            .zip(out.values.chunks_mut(weight.columns))
        {
            rows::rms_norm::<F>(x, &weight.values, epsilon, out);
        }
        Ok(out)
    }

    fn layer_norm(
        &self,
        x: &HostTensor,
        weight: &HostTensor,
        bias: &HostTensor,
        epsilon: f32,
    ) -> Result<HostTensor> {
        let mut out = x.clone();
        for row in 0..x.rows() {
            rows::layer_norm::<F>(
                x.row(row),
                &weight.values,
                &bias.values,
                epsilon,
                out.row_mut(row),
            );
        }
        Ok(out)
    }

    fn rotate(&self, x: &mut HostTensor, head_dim: usize, cos_sin: &HostTensor) -> Result<()> {
        for row in 0..x.rows() {
            x.row_mut(row)
                .chunks_mut(head_dim)
                .for_each(|head| rows::rotate::<F>(head, cos_sin.row(row)));
        }
        Ok(())
    }

    fn attend(
        &self,
        shape: &Attention,
        [q, k, v]: [&HostTensor; 3],
        sinks: Option<&HostTensor>,
        spans: &mut [Span<'_, Self::Cache>],
    ) -> Result<HostTensor> {
        let mut out = HostTensor::zeros(q.rows(), q.columns);
        let mut row = 0;
        for span in spans {
            for position in span.position..span.position + span.rows {
                span.state[0].values.extend(k.row(row));
                span.state[1].values.extend(v.row(row));
                let heads = q
                    .row(row)
                    .chunks(shape.head_dim)
                    .zip(out.row_mut(row).chunks_mut(shape.head_dim));
                for (head, (query, out)) in heads.enumerate() {
                    attend_once(
                        shape,
                        query,
                        head / (shape.heads / shape.kv_heads),
                        sinks.map(|sinks| sinks.values[head]),
                        position,
                        span.state,
                        out,
                    );
                }
                row += 1;
            }
        }
        Ok(out)
    }

    fn convolve(
        &self,
        x: &HostTensor,
        taps: &HostTensor,
        spans: &mut [Span<'_, HostTensor>],
    ) -> Result<HostTensor> {
        let mut out = HostTensor::zeros(x.rows(), x.columns);
        let mut row = 0;
        for span in spans {
            for _ in 0..span.rows {
                let recent = &mut *span.state;
                recent.values.extend(x.row(row));
                for (column, out) in out.row_mut(row).iter_mut().enumerate() {
                    *out = silu::<F>(dot::<F>(taps.rows(), |tap| {
                        (taps.row(tap)[column], recent.row(tap)[column])
                    }));
                }
                recent.values.drain(..x.columns);
                row += 1;
            }
        }
        Ok(out)
    }

    fn delta(
        &self,
        shape: &Delta,
        qkv: &HostTensor,
        gates: &DeltaGates<'_, HostTensor>,
        spans: &mut [Span<'_, HostTensor>],
    ) -> Result<HostTensor> {
        let &Delta {
            key_heads,
            value_heads,
            key_dim,
            value_dim,
        } = shape;
        let mut out = HostTensor::zeros(qkv.rows(), value_heads * value_dim);
        let (mut q, mut k) = (vec![0.0; key_dim], vec![0.0; key_dim]);
        let mut row = 0;
        for span in spans {
            for _ in 0..span.rows {
                let (queries, rest) = qkv.row(row).split_at(key_heads * key_dim);
                let (keys, values) = rest.split_at(key_heads * key_dim);
                for (head, state) in span
                    .state
                    .values
                    .chunks_mut(key_dim * value_dim)
                    .enumerate()
                {
                    let shared = head / (value_heads / key_heads) * key_dim;
                    rows::unit_length::<F>(
                        &queries[shared..][..key_dim],
                        1.0 / (key_dim as f32).sqrt(),
                        &mut q,
                    );
                    rows::unit_length::<F>(&keys[shared..][..key_dim], 1.0, &mut k);
                    let step = softplus::<F>(gates.a.row(row)[head] + gates.dt_bias.values[head]);
                    let decay = exp::<F>(gates.rate.values[head] * step);
                    let beta = sigmoid::<F>(gates.b.row(row)[head]);

                    state.iter_mut().for_each(|s| *s *= decay);
                    for column in 0..value_dim {
                        let at = |i: usize| i * value_dim + column;
                        let recalled = dot::<F>(key_dim, |i| (state[at(i)], k[i]));
                        let correction = (values[head * value_dim + column] - recalled) * beta;
                        (0..key_dim)
                            .for_each(|i| state[at(i)] = F::fma(k[i], correction, state[at(i)]));
                        out.row_mut(row)[head * value_dim + column] =
                            dot::<F>(key_dim, |i| (state[at(i)], q[i]));
                    }
                }
                row += 1;
            }
        }
        Ok(out)
    }

    fn softmax(&self, logits: &HostTensor, top: usize, picks: &[Vec<u32>]) -> Result<Vec<Softmax>> {
        let summarise = |(logits, picks): (&[f32], &Vec<u32>)| {
            let max = rows::max(logits);
            let rank = |logit: f32| {
                if logit.is_nan() {
                    f32::NEG_INFINITY
                } else {
                    logit + 0.0
                }
            };
            let mut ranked: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
            ranked.sort_by(|a, b| rank(b.1).total_cmp(&rank(a.1)));
            ranked.truncate(top);
            let picked = picks.iter().map(|&id| logits[id as usize]).collect();
            Softmax {
                max,
                sum: rows::normaliser::<F>(logits, max),
                top: ranked,
                picked,
            }
        };
        Ok(logits
            .values
            .chunks(logits.columns)
            .zip(picks)
            .map(summarise)
            .collect())
    }
}

/// One head of one query. Blocks are cut at multiples of [`BLOCK`] in the whole sequence, and each has its own largest
/// score, so they can be computed apart and in one pass. A key that the query does not see takes no part at all.
fn attend_once(
    shape: &Attention,
    query: &[f32],
    kv_head: usize,
    sink: Option<f32>,
    position: usize,
    [keys, values]: &[HostTensor; 2],
    out: &mut [f32],
) {
    let offset = kv_head * shape.head_dim;
    let first = shape
        .window
        .map_or(0, |window| (position + 1).saturating_sub(window));
    let mut mass = Mass::of_sink(sink);
    for block in first / BLOCK..=position / BLOCK {
        let seen = first.max(block * BLOCK)..(position + 1).min((block + 1) * BLOCK);
        let score = |key: usize| {
            let score =
                dot::<F>(query.len(), |i| (query[i], keys.row(key)[offset + i])) * shape.scale;
            shape
                .cap
                .map_or(score, |limit| math::cap::<F>(score, limit))
        };
        let scores: Vec<f32> = seen.clone().map(score).collect();
        let max = rows::max(&scores);
        let mut weights = [0.0; BLOCK];
        seen.clone()
            .zip(scores)
            .for_each(|(key, score)| weights[key % BLOCK] = exp::<F>(score - max));
        let term = |key: usize, i: usize| (weights[key % BLOCK], values.row(key)[offset + i]);
        let weighted: Vec<f32> = (0..out.len())
            .map(|i| dot::<F>(seen.len(), |n| term(seen.start + n, i)))
            .collect();
        mass.merge::<F>(
            out,
            Mass {
                max,
                sum: rows::sum(&weights),
            },
            &weighted,
        );
    }
    out.iter_mut().for_each(|value| *value /= mass.sum);
}
