"""Every timeout and interval, in seconds. Read one where it is used, so that a test can shrink it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timeouts:
    # A rank's waits
    wait: float = 60  # the default of `flush` and `close`
    failing_exit: float = 10  # `close` in a rank that dies of an exception: its launcher is waiting to end the job
    child_exit: float = 2  # `close` in a child process. A DataLoader gives its workers five.
    writer_flush: float = 10  # one `SummaryWriter.flush`
    writer_allowance: float = 5  # all of a writer's flushes, beside 1% of its life
    disk_retry: float = 1  # after a full disk, before a rank or a render worker tries it again
    gpu_poll: float = 0.02  # between looks at copies from a GPU
    gpu_grace: float = 0.5  # for a failing rank's last batch to come from its GPU, before it says that it has failed
    gpu_stuck: float = 30  # before a copy that has not arrived is reported
    gpu_idle: float = 5  # with no copy under way, before their thread ends

    # System figures
    first_figures: float = 0.5  # before a rank's first sample
    figures: float = 10  # between its later ones
    last_figures: float = 5  # in `close`, for its last one
    git: float = 1  # for one answer from git
    fork: float = 2  # how long a fork waits for the sampling thread's imports

    # Sending
    calm_offer: float = 0.2  # Between a rank's offers. Each costs the daemon two commits, whatever it holds.
    urgent_offer: float = 0.005  # the same, while someone waits in `flush` or `close`
    offer: float = 0.1  # the same, once that wait is long
    heartbeat: float = 1  # The same, with nothing to send. Also between touches of the daemon record.
    push_back: float = 0.05  # the pause that a daemon asks for when it cannot take an offer
    connect: float = 2  # for a connection
    reply: float = 30  # for an answer
    dead_link: float = 10  # before a silent TCP connection is dialled again
    outage: float = 10  # before a failure that may pass by itself is reported
    dead_ring_sweep: float = 5  # between a rank's looks for dead rings
    other_adopter: float = 30  # how long a new launch waits for dead rings that another process is delivering
    abandoned_draft: float = 60  # the age at which a half-made ring is removed
    stale_record: float = 10  # a daemon record that is untouched for this long names a dead daemon
    long_stale_record: float = 300  # the same, when judged by another host's clock

    # Making points
    quiet: float = 2  # for a rank to add to its part again, and for one that skipped the key's last point
    first_point: float = 10  # for ranks that have not logged the key yet, or have not called `init`
    silent: float = 3  # without an offer, before a stream shows as silent
    lost: float = 60  # the least silence after which a stream is given up
    ended_child: float = 60  # how long a child's stream is remembered after it ends
    optional_ranks: float = 3  # for the other ranks of a wandb script, which may never call `init`
    no_rank_zero: float = 60  # before a launch that rank 0 has not joined says so
    same_job: float = 600  # how far apart the ranks of one job may have called `init`, if none of them is running
    long_wait: float = 3  # in `flush` or `close`, before a rank is told which other rank holds it up

    # Diagnosis
    sample: float = 0.05  # between looks at where a rank is
    still: float = 5  # at one place, before it is looked at less often
    still_sample: float = 2  # between those looks. Each pulse takes one too.
    pulse: float = 0.9  # between a rank's reports of them
    no_pulse: float = 2.5  # without one, before a rank counts as silent
    other_values: float = 1  # for the other ranks' values, after a bad one
    other_failures: float = 0.5  # for the other ranks' exceptions, after the first
    verdict: float = 2.5  # the longest that a failing rank is held, for rank zero to print the verdict
    stall: float = 40  # the least time without a record that counts as a stall, unless `stall_timeout` is given
    first_record: float = 600  # the same, before anything has been logged
    examine: float = 0.2  # between looks for faults
    compare_ranks: float = 2  # between looks for a straggler, for each 200 ranks

    # The daemon
    receive: float = 0.1  # spent on incoming requests in one turn of the loop, at most
    local_copy: float = 0.004  # spent on copying the parcels of one offer. The next offer goes on from there.
    review: float = 0.5  # between looks for dead and new ranks
    suspended: float = 1  # a longer gap between turns counts as this much: the daemon was not running
    refusal: float = 3  # how long a run that failed is refused before it is opened again
    last_records: float = 3  # after SIGTERM, for the ranks' last records
    stop: float = 25  # After SIGTERM, in all. Launchers send SIGKILL at 30.
    draining: float = 5  # after each question by `rankcast drain`, silent ranks are not waited for
    farewell: float = 1  # for the ranks of a finished run to collect their last receipt
    recovered: float = 1  # without an error, before the inbox counts as working again
    failing_output: float = 60  # how long a run that all ranks have left waits for a failing sink or folder
    slow_output: float = 60  # before a sink or a run folder that does not answer is reported
    hung: float = 600  # before a render, a sink or a run folder that does not answer is given up
    refresh: float = 1  # between writes of `run.json`, reads of the allow-list, and looks by `status --watch`
    manifest_beat: float = 5  # between writes of the time into `run.json`, while a launch is live
    stale_manifest: float = 120  # without one, before a reader takes a running launch for lost
    run_name: float = 2  # how long a shared daemon remembers a run name's folder
    new_worker: float = 0.5  # a render waits this long for a busy worker, since starting one costs several renders
    render_turn: float = 0.05  # of CPU time, after which a worker hands back the rest of its batch
    spare_worker: float = 10  # before an idle render worker ends
    last_worker: float = 120  # the same, for the last one
    exporter_exit: float = 2  # for a finished sink's threads and exit hooks
    exporter_wake: float = 0.5  # between batches for a sink, unless someone waits for it. Each replaces several files.
    exporter_check: float = 1  # without a word from a busy exporter, before looking whether it has died
    exporter_retry: float = 0.1  # before a failed exporter is started again. It doubles with each failure.
    longest_exporter_retry: float = 30  # the most that it grows to
    orphaned_exporter: float = 30  # for an exporter to catch up after its daemon died
    webhook_post: float = 5  # for a hook's answer
    failing_webhook: float = 5  # how long `flush`, `close` and the daemon's exit wait for a hook that fails
    webhook_burst: float = 600  # the span in which a hook's posts are limited
    wandb_init: float = 30  # for `wandb.init`
    wandb_watch: float = 2  # between looks at W&B's retries

    # Saying a thing again
    repeat_refusal: float = 10  # In the daemon's log. Whoever is refused tries again each second.
    repeat_drops: float = 300  # that other ranks drop records
    repeat_trouble: float = 600  # a trouble that comes and goes is announced three times in this long, at most


TIMEOUTS = Timeouts()
