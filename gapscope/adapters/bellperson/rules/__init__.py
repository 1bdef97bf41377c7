"""bellperson's rules. Findings about no cause keep this order."""

from gapscope.adapters.bellperson.rules import cards, failures, posts, supply

RULES = (
    failures.failed_proofs,
    cards.no_gpu,
    cards.cpu_fallback,
    posts.late_posts,
    posts.waiting_posts,
    cards.cpu_share,
    cards.slow_setup,
    cards.slow_fft,
    posts.preempted,
    posts.slow_storage,
    supply.parameters,
    supply.idle_in_synthesis,
    supply.slow_cpu_steps,
    supply.no_work,
    cards.unused_cards,
    cards.unknown_cores,
)
