"""Whole programs with one mistake each: it is found, and the corrected program is clean."""

import re

import pytest

from kernelproof.sim.program import run_program
from sim.tools import PROGRAMS, SIMULATED, build

NO_FENCE, NO_SYSTEM_FENCE = "has a __threadfence() before", "has a __threadfence_system() before"
NO_ACQUIRE, NO_WAIT = "the fence after the flag is read", "neither waits for the other"
# The kind of finding, and words of it.
ACROSS_TASKS = {
    "narrow_release": ("stream-race", NO_FENCE),
    "no_acquire": ("stream-race", NO_ACQUIRE),
    "one_thread_signals_for_all": ("stream-race", NO_FENCE),
    "release_stays_on_its_device": ("stream-race", NO_SYSTEM_FENCE),
    "acquire_stays_on_its_device": ("stream-race", NO_ACQUIRE),
    "written_after_the_flag": ("stream-race", NO_FENCE),
    "flag_in_a_launch_too_early": ("stream-race", NO_WAIT),
    "flag_in_a_launch_not_awaited": ("stream-race", NO_WAIT),
    "flag_never_lowered": ("stream-race", NO_WAIT),
    "producer_runs_ahead": ("stream-race", NO_FENCE),
    "large_release_stays_on_its_device": ("stream-race", NO_SYSTEM_FENCE),
    "flag_copied_before_its_data": ("stream-race", "a copy writes"),
    "atomics_of_two_devices": ("stream-race", "only with system scope"),
    "unlocked_without_a_fence": ("stream-race", NO_FENCE),
    "sum_set_up_outside_the_lock": ("stream-race", "set_up_and_add"),
    "next_round_overwrites_a_peers_input": ("stream-race", "all_reduce"),
    "ranks_in_threads_overwrite_an_input": ("stream-race", "all_reduce"),
    "sender_issued_after_many_queries": ("stream-race", NO_FENCE),
    "sender_issued_after_a_callback_is_due": ("stream-race", NO_FENCE),
    "clean_workspace_cleared_beside_its_user": ("stream-race", NO_WAIT),
    "read_goes_past_its_own_stores": ("stream-race", NO_WAIT),
    "host_hears_a_narrow_release": ("host-race", NO_SYSTEM_FENCE),
    "host_is_heard_without_an_acquire": ("host-race", NO_ACQUIRE),
    "progress_taken_for_the_end": ("host-race", NO_SYSTEM_FENCE),
    "server_without_an_acquire": ("host-race", NO_ACQUIRE),
    "gate_in_another_stream": ("host-race", "the host writes memory that a copy reads"),
    "pinned_memory_behind_a_table": ("host-race", "the host writes"),
    "host_function_refills_a_source": ("stream-race", "a callback writes"),
    "host_function_opens_a_gate_too_soon": ("stream-race", "a callback writes"),
    "host_function_reads_a_result": ("stream-race", "a callback reads"),
    "long_backlog": ("stream-race", NO_WAIT),
}
EVERYDAY = {
    "flag_tested_once": ("global-race", "a loop that waits for it is missing"),
    "flag_that_decides_nothing": ("global-race", "a loop that waits for it is missing"),
    "flag_left_set_by_the_last_launch": ("global-race", ""),
    "producing_block_runs_ahead": ("global-race", "its release came before"),
    "producing_warp_runs_ahead": ("shared-race", ""),
    "wait_for_an_earlier_round": ("global-race", "its release came before"),
    "last_block_to_start_counts_too_few": ("global-race", ""),
    "stage_refilled_without_a_wait": ("shared-race", ""),
    "loser_of_an_election_goes_on": ("global-race", ""),
    "source_overwritten_by_its_copier": ("async-copy-not-awaited", "which reads them"),
    "source_overwritten_after_an_early_barrier": ("async-copy-not-awaited", "which reads them"),
    "source_given_to_another_block": ("global-race", "its release came before"),
    "store_into_a_narrow_atomic": ("global-race", "atomic"),
    "byte_beside_a_shared_atomic": ("shared-race", "atomic"),
    "reduction_buffer_used_twice": ("shared-race", "__syncthreads()"),
    "tile_too_small_for_its_sync": ("shared-race", "__syncwarp()"),
    "store_between_arrival_and_wait": ("shared-race", ""),
    "stage_released_before_its_use": ("shared-race", ""),
    "producer_is_never_held_back": ("shared-race", ""),
    "semaphore_passed_on_by_one_thread": ("global-race", "signalled without it"),
    "item_announced_before_it_is_written": ("global-race", ""),
    "lock_of_block_scope": ("global-race", "needs device scope"),
    "grid_barrier_cleared_too_late": ("global-race", "its release came before"),
    "bits_of_one_word": ("global-race", ""),
    "constant_set_for_another_stream": ("stream-race", NO_WAIT),
    "peer_copy_does_not_wait": ("stream-race", NO_WAIT),
    "buffer_refilled_before_its_consumer_ends": ("stream-race", NO_WAIT),
    "columns_overlap": ("stream-race", NO_WAIT),
    "event_queried_once": ("host-race", "the host reads"),
    "captured_fork_joined_too_late": ("stream-race", NO_WAIT),
    "two_executables_share_a_workspace": ("stream-race", NO_WAIT),
    "threads_with_their_own_default_streams": ("stream-race", NO_WAIT),
    "semaphore_cleared_on_another_stream": ("stream-race", "a fill writes"),
}
ANOTHER_ORDER = "go in another order"
SERVING = {
    "prefix_searched_before_it_is_whole": ("shared-race", "__syncthreads()"),
    "winners_weight_summed_without_a_sync": ("global-race", "__syncwarp()"),
    "storage_of_two_block_reductions": ("shared-race", "__syncthreads()"),
    "epilogue_takes_a_stage_still_in_flight": ("shared-race", "__syncthreads()"),
    "round_number_raised_by_the_first_block": ("global-race", ""),
    "partial_tiles_share_one_count": ("global-race", ANOTHER_ORDER),
    "page_read_after_it_is_freed": ("global-race", ""),
    "scale_updated_between_two_late_rounds": ("global-race", ANOTHER_ORDER),
    "odd_row_stored_in_pairs": ("global-race", "nothing orders blocks"),
    "named_barrier_frees_the_tile_early": ("shared-race", ""),
    "state_shifted_while_other_chunks_read_it": ("global-race", "nothing orders blocks"),
    "ticket_taken_for_the_index": ("trap", ANOTHER_ORDER),
    "short_wait_beside_an_endless_one": ("global-race", "if a wait gives up"),
    "streams_that_alternate_at_a_lock": ("stream-race", NO_WAIT),
    "event_awaited_before_it_is_recorded": ("stream-race", NO_WAIT),
    "sampled_tokens_read_a_step_late": ("host-race", "the host reads"),
    "default_stream_clears_what_another_uses": ("stream-race", "a fill writes"),
    "block_reads_what_another_block_of_its_peer_wrote": ("stream-race", NO_SYSTEM_FENCE),
    "tickets_shared_by_two_streams": ("global-race", ANOTHER_ORDER),
    "freed_on_the_stream_that_allocated_it": ("stream-race", "a free writes"),
    "used_before_its_stream_allocates_it": ("stream-race", "an allocation writes"),
    "weights_used_as_soon_as_their_copy_returns": ("stream-race", "outlasts its call"),
    "only_the_first_meeting_of_ranks_may_lack_fences": ("stream-race", NO_SYSTEM_FENCE),
    "resident_kernel_reads_a_buffer_again": ("stream-race", NO_ACQUIRE),
    "pool_memory_freed_without_a_wait": ("use-after-free", ""),
    "input_refilled_after_a_wait_for_one_rank": ("stream-race", "reduce_in_one_stage"),
    "result_of_a_peer_used_without_a_wait": ("stream-race", "kernel add"),
}
MISTAKES = {"across_tasks": ACROSS_TASKS, "everyday": EVERYDAY, "serving": SERVING}
SLOW_IN_ONE_ORDER = ("host_hears", "progress", "server", "long_backlog", "sender")


def run(program, *arguments, is_faulty):
    return run_program([str(build(program, *SIMULATED, *["-DFAULTY"] * is_faulty)), *arguments])


@pytest.mark.parametrize("program", MISTAKES)
def test_every_scenario_is_listed(program):
    source = (PROGRAMS / f"{program}.cu").read_text()
    assert re.findall(r"^(?:SCENARIO|KERNEL)\((\w+)", source, re.M) == list(MISTAKES[program])


@pytest.mark.parametrize(
    ("program", "name"), [(program, name) for program in MISTAKES for name in MISTAKES[program]]
)
def test_mistake_and_correction_in_either_order_of_issue(program, name):
    kind, words = MISTAKES[program][name]
    has_two_orders = program == "across_tasks" and not name.startswith(SLOW_IN_ONE_ORDER)
    for order in [(), ("swapped",)] if has_two_orders else [()]:
        corrected = run(program, name, *order, is_faulty=False)
        assert (corrected.status, corrected.findings) == (0, []), order
        findings = run(program, name, *order, is_faulty=True).findings
        assert any(it.kind == kind and words in str(it) for it in findings), (order, findings)
