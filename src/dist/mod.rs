//! The processes of one `mpirun` or `srun`, and what they do together (docs/clusters.md).

mod launcher;
mod mpi;
mod slurm;
mod waiting;
mod watchdog;
mod world;

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use launcher::Launcher;
pub use launcher::{notice_launcher, origin};
use mpi::Mpi;
pub use mpi::Reduction;
pub use world::World;

use crate::device::cpu;

enum Membership {
    /// A script that never asks for the others runs alone, even under a launcher.
    Unasked,
    Alone,
    Joined(Box<World>),
    /// MPI cannot be started twice.
    Over(String),
}

thread_local!(static MEMBERSHIP: RefCell<Membership> = const { RefCell::new(Membership::Unasked) });

/// Makes this process a job of its own, whatever has launched it.
pub fn stay_alone() {
    MEMBERSHIP.set(Membership::Alone);
}

/// Joins the job at the first call. `body` gets `None` in a process that is alone.
pub fn with_world<T>(body: impl FnOnce(Option<&mut World>) -> Result<T>) -> Result<T> {
    MEMBERSHIP.with_borrow_mut(|membership| {
        if let Membership::Unasked = membership {
            *membership = match origin().launcher.map(join) {
                None => Membership::Alone,
                Some(Ok(world)) => Membership::Joined(world.into()),
                Some(Err(error)) => Membership::Over(format!("{error:#}")),
            };
        }
        match membership {
            Membership::Joined(world) => body(Some(world)),
            Membership::Over(why) => bail!("{why}"),
            _ => body(None),
        }
    })
}

fn join(launcher: Launcher) -> Result<World> {
    let deed = launcher.deed();
    let named = std::env::var("NERV_MPI_LIBRARY").ok().filter(|file| !file.is_empty());
    let files = named.as_deref().map_or(launcher.libraries.to_vec(), |file| vec![file]);
    let advice = "put the launcher's own library on LD_LIBRARY_PATH, or name its file in NERV_MPI_LIBRARY; \
        or give --alone, if each process is to be a job of its own";
    let mut problems = Vec::new();
    let opened = files.iter().find_map(|&file| {
        Mpi::open(file).map_err(|error| problems.push(format!("{file}: {error:#}"))).ok().map(|mpi| (file, mpi))
    });
    let (file, mut mpi) =
        opened.with_context(|| format!("{deed}, but no MPI library opens ({}); {advice}", problems.join("; ")))?;
    waiting::start_watching(launcher.rank, launcher.size)?;
    let (rank, size) = mpi.init()?;
    // The other vendor's library does not fail. It makes each process a job of its own.
    ensure!(
        launcher.may_have_started(size),
        "{deed}, but {file} sees {size}, so it belongs to another MPI, or srun lacks its --mpi; \
        {advice}"
    );
    let mut world = World::new(mpi, rank, size);
    share_cores(&mut world)?;
    Ok(world)
}

/// Ranks that the launcher has bound to cores of their own keep all of those. `--threads` has come first, and wins.
fn share_cores(world: &mut World) -> Result<()> {
    let own = (host_name(), cpu::allowed_cores());
    let mut sharers = 0;
    for text in world.allgather(&serde_json::to_vec(&own)?)? {
        let (host, cores): (String, Vec<usize>) = serde_json::from_slice(&text)?;
        sharers += usize::from(host == own.0 && (cores == own.1 || cores.iter().any(|core| own.1.contains(core))));
    }
    cpu::set_threads(std::thread::available_parallelism().map_or(1, usize::from) / sharers);
    Ok(())
}

pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into()
}

/// This process's rank, if it has joined others.
pub fn joined_rank() -> Option<usize> {
    MEMBERSHIP
        .with_borrow(|membership| if let Membership::Joined(world) = membership { Some(world.rank) } else { None })
}

/// Comes before the process exits with `status`. A failure ends all ranks. Returns the status to exit with.
pub fn leave(status: u8) -> u8 {
    let Membership::Joined(world) = MEMBERSHIP.replace(Membership::Over("this rank has left the job".into())) else {
        return status;
    };
    world.leave(status).map_or_else(
        |error| {
            crate::say!("nerv: {error:#}");
            status.max(1)
        },
        |()| status,
    )
}
