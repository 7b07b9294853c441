//! Internal to `ledger`, with no stable interface: facts about this machine.
