//! The catalog, on real databases. The service tests start PostgreSQL, and run the tests that are ignored here.

#![cfg(test)]

mod formats;
mod leases;
mod records;
mod safety;
mod serving;
mod setup;
mod values;

/// Runs each test on both databases.
macro_rules! suite {
    ($($module:ident::{$($test:ident),* $(,)?}),* $(,)?) => {
        mod sqlite {$($(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                crate::$module::$test(crate::setup::Setup::sqlite().await).await;
            }
        )*)*}
        mod postgres {$($(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL: run `mise run service-tests`"]
            async fn $test() {
                crate::$module::$test(crate::setup::Setup::postgres().await).await;
            }
        )*)*}
    };
}

suite! {
    records::{
        the_effective_policy_is_the_override_then_the_environment_then_the_defaults,
        a_change_and_its_audit_record_commit_together_or_not_at_all,
        a_system_environment_refuses_every_policy_change,
        a_table_has_one_name_and_a_name_one_table,
        changes_run_one_at_a_time,
        a_view_stays_as_it_was,
        only_idle_runs_are_pruned_and_no_total_changes,
    },
    leases::{
        the_runs_of_a_pass_skip_what_another_holds_or_has_finished,
        a_pass_is_joined_only_for_its_own_scope_and_time,
        runs_that_claim_at_once_never_get_the_same_dataset,
        a_claim_has_the_policy_of_its_own_moment,
        a_stalled_run_loses_its_lease_and_cannot_free_its_successors,
        a_dataset_that_is_freed_unfinished_is_taken_up_in_the_same_pass,
        a_run_with_nothing_left_takes_over_from_the_dead_but_not_from_the_living,
        one_server_maintains_a_dataset_and_any_live_sweep_outranks_it,
    },
    safety::{
        a_held_dataset_has_its_holds_and_cannot_be_forgotten,
        a_sweep_leaves_its_baseline_and_its_erasure_for_the_next,
        the_brake_is_recorded_until_the_next_sweep_finishes_the_dataset,
    },
    serving::{
        a_token_is_stored_hashed_and_takes_its_sessions_with_it,
        totals_follow_the_datasets_and_their_sweeps,
        each_day_has_one_pass_however_many_servers_ask,
        an_environments_runs_tell_of_no_other,
    },
    formats::{
        programs_that_create_the_catalog_at_once_all_open_it,
        a_catalog_from_a_later_release_is_refused,
        a_catalog_of_the_first_format_opens_whole,
        a_catalog_of_format_1_opens_whole,
        an_override_of_format_1_still_covers_erasure,
        a_brake_that_format_1_stored_as_text_is_still_known,
        the_erasures_in_progress_in_format_1_become_requests,
        a_copy_is_whole_and_needs_an_empty_target,
    },
}
