//! [`Database`]: the services of one database that has cubes, and the start of their background tasks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use cubegate_engine::memory::MemoryManager;
use cubegate_metastore::MetastoreAddress;

use crate::admin::AdminContext;
use crate::admin::access::reapply;
use crate::alerts::{AlertChannels, AlertSender};
use crate::cluster::ClusterMembership;
use crate::config::args::{GatewayRole, ServeArgs};
use crate::error::PgError;
use crate::jobs::JobManager;
use crate::object_store::StorageLocation;
use crate::postgres::ServicePool;
use crate::proxy::upstream::Upstream;
use crate::query_log::QueryLog;
use crate::registry::{CubeRegistry, store};
use crate::router::Router;
use crate::util::retry::retry_forever;
use crate::util::task;
use crate::verify::VerificationSampler;

const LOAD_RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Database {
    pub(crate) registry: Arc<CubeRegistry>,
    pub(crate) jobs: Arc<JobManager>,
    pub(crate) query_log: Arc<QueryLog>,
    pub(crate) alerts: Arc<AlertSender>,
    pub(crate) sampler: Arc<VerificationSampler>,
    pub(crate) router: Router,
    metastore_address: MetastoreAddress,
    storage_location: StorageLocation,
}

impl Database {
    /// Opens no connection. `cluster` is this gateway's membership in the database's metastore.
    pub fn new(upstream: &Upstream, cluster: ClusterMembership, args: &ServeArgs) -> anyhow::Result<Arc<Database>> {
        let storage_location = StorageLocation::new(args)?;
        let alerts = Arc::new(AlertSender::new(upstream.database(), AlertChannels::new(&args.alerts)?));
        let metastore_address = upstream.metastore_address(args.database.metastore.as_deref())?;
        let data_dir = &storage_location.data_dir;
        store::create_directory(data_dir).with_context(|| format!("could not create {}", data_dir.display()))?;
        let pool = Arc::new(ServicePool::new(upstream.clone(), args.spark.clone()));
        let registry = CubeRegistry::new(pool, cluster, MemoryManager::new(args.memory_limit.engine_bytes()));
        let query_log = Arc::new(QueryLog::new(Duration::from_hours(24 * u64::from(args.query_log_days))));
        let jobs = JobManager::new(&registry, &query_log, &alerts);
        let sampler = Arc::new(VerificationSampler::new(&registry, &alerts));
        sampler.set_sample_rate(args.verify_sample);
        let router = Router::new(&registry, &sampler, args);
        Ok(Arc::new(Database {
            registry,
            jobs,
            query_log,
            alerts,
            sampler,
            router,
            metastore_address,
            storage_location,
        }))
    }

    /// Loads the cubes and starts the tasks that maintain them. While the warehouse or the metastore is down there are
    /// no cubes, and loading is retried in the background.
    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        match self.load().await {
            Ok(()) => {}
            Err(error) if is_outage(&error) => {
                tracing::warn!("cubes are not loaded yet: {error}");
                let database = Arc::clone(self);
                task::spawn(async move {
                    let load = || async {
                        database.load().await.inspect_err(|error| tracing::debug!("cubes are not loaded yet: {error}"))
                    };
                    retry_forever(LOAD_RETRY_DELAY, load).await
                });
            }
            Err(error) => anyhow::bail!("{error} {}", error.hint.as_deref().unwrap_or_default()),
        }
        Ok(())
    }

    async fn load(&self) -> Result<(), PgError> {
        let store = self.registry.load(&self.metastore_address, &self.storage_location).await?;
        self.query_log.start(store.metastore.clone(), Arc::clone(&store.query_text_key));
        self.jobs.start_background_tasks();
        if self.registry.cluster.role != GatewayRole::Query {
            task::spawn(reapply::run_reapply_loop(Arc::clone(&self.registry)));
        }
        Ok(())
    }

    pub fn admin_context(&self) -> AdminContext<'_> {
        AdminContext { registry: &self.registry, jobs: &self.jobs, query_log: &self.query_log, alerts: &self.alerts }
    }
}

/// A connection failure, a lack of resources, or a server that is starting or stopping.
fn is_outage(error: &PgError) -> bool {
    ["08", "53", "57"].iter().any(|class| error.code.code().starts_with(class))
}
