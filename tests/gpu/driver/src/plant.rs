//! Faults planted in the kernels as they load, to show that the checks can fail.

use crate::fault::Fault;
use crate::ptx::{Action, Instruction, Kernel};

/// Plants `missing-barrier:PREFIX` or `summation-order:PREFIX` in every kernel whose name starts with PREFIX.
pub fn plant(kernels: &mut [Kernel], request: &str) -> Result<(), Fault> {
    let (fault, prefix): (fn(&mut [Instruction]) -> bool, _) = match request.split_once(':') {
        Some(("missing-barrier", prefix)) => (remove_first_barrier, prefix),
        Some(("summation-order", prefix)) => (exchange_terms, prefix),
        _ => {
            return Err(Fault::Ptx(format!(
                "{request} is no fault that can be planted"
            )));
        }
    };
    let chosen = kernels
        .iter_mut()
        .filter(|kernel| kernel.name.starts_with(prefix));
    match chosen.fold(false, |planted, kernel| fault(&mut kernel.code) | planted) {
        true => Ok(()),
        false => Err(Fault::Ptx(format!("no kernel has a place for {request}"))),
    }
}

fn remove_first_barrier(code: &mut [Instruction]) -> bool {
    let barrier = code
        .iter()
        .position(|instruction| matches!(instruction.action, Action::Barrier));
    barrier
        .map(|index| code[index].action = Action::Branch(index + 1))
        .is_some()
}

/// Exchanges neighbouring terms of FMA chains: `(s + a·b) + c·d` becomes `(s + c·d) + a·b`, which differs only in rounding.
fn exchange_terms(code: &mut [Instruction]) -> bool {
    let fma = |instruction: &Instruction| match instruction.action {
        Action::Compute {
            compute,
            result,
            sources,
        } if instruction.opcode == "fma.rn.f32" => Some((compute, result, sources)),
        _ => None,
    };
    let mut planted = false;
    for index in 1..code.len() {
        // Only neighbours are exchanged, so that each term's factors are ready at the other's place.
        let (Some((compute, partial, [a, b, start, _])), Some((_, result, [c, d, sum, _]))) =
            (fma(&code[index - 1]), fma(&code[index]))
        else {
            continue;
        };
        if sum == partial && ![a, b, c, d].contains(&partial) {
            code[index - 1].action = Action::Compute {
                compute,
                result: partial,
                sources: [c, d, start, 0],
            };
            code[index].action = Action::Compute {
                compute,
                result,
                sources: [a, b, partial, 0],
            };
            planted = true;
        }
    }
    planted
}
