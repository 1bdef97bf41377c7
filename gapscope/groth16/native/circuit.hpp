// The test circuit: copies of one gadget, with a constraint for each variable.
//
// Variables come in groups of four. The first is free, and is the only one that appears in B. In most
// groups it is a bit, and the other three are XORs. In one group of the gadget's hundred it is a random
// field element, and the others are its powers. So 1% of the witness is large, and half the rest is ones.
#pragma once

#include "platform.hpp"

constexpr u32 GROUP_SIZE = 4, GADGET_SIZE = 400, LARGE_GROUP = 1;
// No constraint names a variable this many places from its own.
constexpr u32 CONSTRAINT_REACH = 20;

// With v the constraint's own variable, and p the variable at `partner`:
enum class Gate {
    BIT,    // v * v = v
    XOR,    // 2v * p = v + p - previous variable
    POWER,  // v * p = next variable
    LAST,   // v * 0 = 0
};

struct Constraint {
    Gate gate;
    u32 partner;  // a place in the same gadget
};

INLINE Constraint constraint_at(u32 place) {
    const u32 group = place / GROUP_SIZE, step = place % GROUP_SIZE;
    if (group == LARGE_GROUP) return {step + 1 < GROUP_SIZE ? Gate::POWER : Gate::LAST, place - step};
    if (step == 0) return {Gate::BIT, place};
    return {Gate::XOR, group > LARGE_GROUP + step ? (group - step) * GROUP_SIZE : 0};
}
