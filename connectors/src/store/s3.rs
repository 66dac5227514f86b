//! An S3 bucket, through object_store, set up from the usual `AWS_` variables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::TryStreamExt;
use object_store::BackoffConfig;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::profile;
use super::{Entry, Object, Store};
use crate::Failure;

/// A larger file is uploaded in pieces of at least this size.
const UPLOAD_BYTES: u64 = 8 << 20;
/// S3 allows 10,000.
const MAX_PIECES: u64 = 9_000;
/// Without one of these sets, object_store would quietly ask the cloud's metadata service for the
/// machine's own credentials, and use them at whatever endpoint is set.
const CREDENTIALS: [&[Setting]; 5] = [
    &[Setting::AccessKeyId],
    &[Setting::WebIdentityTokenFile, Setting::RoleArn],
    &[Setting::ContainerCredentialsRelativeUri],
    &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    &[Setting::MetadataEndpoint],
];

/// A long range is fetched in pieces of this size, this many at a time.
const DOWNLOAD_BYTES: u64 = 4 << 20;
const DOWNLOADS: usize = 8;

/// The settings of a profile that count as credentials, and the others.
const PROFILE_KEYS: [(&str, Setting); 3] = [
    ("aws_access_key_id", Setting::AccessKeyId),
    ("aws_secret_access_key", Setting::SecretAccessKey),
    ("aws_session_token", Setting::Token),
];
const PROFILE_PLACE: [(&str, &[Setting]); 2] = [
    ("region", &[Setting::Region, Setting::DefaultRegion]),
    ("endpoint_url", &[Setting::Endpoint, Setting::S3Endpoint]),
];

/// The `AWS_` variables and the profile, as they were when a client was made.
type Environment = [BTreeMap<String, String>; 2];

/// By process, as a fork does not inherit a runtime's threads, and by name.
static BUCKETS: Mutex<BTreeMap<(u32, String), (Environment, Bucket)>> = Mutex::new(BTreeMap::new());

#[derive(Debug, Clone)]
pub(super) struct Bucket {
    client: Arc<AmazonS3>,
    runtime: Arc<Runtime>,
}

/// The bucket's name, and the rest.
fn split(path: &Path) -> io::Result<(&str, &str)> {
    let rest = path.to_str().and_then(|path| path.strip_prefix("s3://")).ok_or(ErrorKind::InvalidFilename)?;
    Ok(rest.split_once('/').unwrap_or((rest, "")))
}

fn key(path: &Path) -> io::Result<Key> {
    Key::parse(split(path)?.1).map_err(io::Error::other)
}

fn found<T>(result: object_store::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

impl Bucket {
    pub(super) fn of(path: &Path) -> Result<Arc<dyn Store>, Failure> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let environment =
            [variables.filter(|(name, _)| name.starts_with("AWS_")).collect(), profile::read()?];
        let name = (std::process::id(), split(path)?.0.to_string());
        let mut buckets = BUCKETS.lock();
        let bucket = match buckets.get(&name) {
            Some((same, bucket)) if *same == environment => bucket.clone(),
            earlier => {
                let start = || {
                    tokio::runtime::Builder::new_multi_thread()
                        .worker_threads(2)
                        .enable_all()
                        .build()
                        .map(Arc::new)
                };
                let client = Arc::new(Self::connect(&name.1, &environment[1])?);
                Self {
                    client,
                    runtime: earlier.map_or_else(start, |(_, bucket)| Ok(bucket.runtime.clone()))?,
                }
            }
        };
        buckets.insert(name, (environment, bucket.clone()));
        Ok(Arc::new(bucket))
    }

    /// Variables go over the profile.
    fn connect(name: &str, profile: &BTreeMap<String, String>) -> Result<AmazonS3, Failure> {
        // Only the time limits the retries.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(5), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: usize::MAX, retry_timeout: Duration::from_secs(60) };
        let given = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
        let is_given =
            |setting: &Setting| given.get_config_value(setting).is_some_and(|value| !value.is_empty());
        let has_credentials = CREDENTIALS.iter().any(|settings| settings.iter().all(is_given));
        let keys = PROFILE_KEYS.into_iter().filter(|_| !has_credentials);
        let place = PROFILE_PLACE
            .into_iter()
            .filter(|(_, settings)| !settings.iter().any(is_given))
            .map(|(key, settings)| (key, settings[0]));
        let mut builder = given.clone();
        for (key, setting) in keys.chain(place) {
            builder = profile
                .get(key)
                .into_iter()
                .fold(builder, |builder, value| builder.with_config(setting, value));
        }
        let set = |setting: &Setting| builder.get_config_value(setting).filter(|value| !value.is_empty());
        let public = set(&Setting::SkipSignature)
            .is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str()));
        if !public
            && !CREDENTIALS.iter().any(|settings| settings.iter().all(|setting| set(setting).is_some()))
        {
            return Err("there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                AWS_PROFILE to a profile that has keys, \
                or AWS_SKIP_SIGNATURE=true for a public bucket"
                .into());
        }
        if [Setting::Endpoint, Setting::S3Endpoint]
            .iter()
            .filter_map(set)
            .any(|url| url.starts_with("http://"))
        {
            builder = builder.with_allow_http(true);
        }
        Ok(builder.build()?)
    }

    /// Unlike `block_on`, this may be called from another runtime's thread.
    fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        let _entered = self.runtime.enter();
        futures::executor::block_on(request)
    }

    async fn upload(&self, key: &Key, file: &File) -> io::Result<()> {
        let length = file.metadata()?.len();
        let piece_bytes = UPLOAD_BYTES.max(length / MAX_PIECES);
        let piece = |start: u64| {
            let mut bytes = vec![0; piece_bytes.min(length - start) as usize];
            file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        if length <= piece_bytes {
            return Ok(self.client.put(key, piece(0)?.into()).await.map(drop)?);
        }
        let mut upload =
            WriteMultipart::new_with_chunk_size(self.client.put_multipart(key).await?, piece_bytes as usize);
        for start in (0..length).step_by(piece_bytes as usize) {
            if let Err(error) = upload
                .wait_for_capacity(3)
                .await
                .map_err(io::Error::from)
                .and_then(|()| piece(start))
                .map(|piece| upload.put(piece.into()))
            {
                // The first failure says more than one of cleaning up would.
                let _ = upload.abort().await;
                return Err(error);
            }
        }
        Ok(upload.finish().await.map(drop)?)
    }
}

impl Store for Bucket {
    fn list(&self, directory: &Path) -> io::Result<Vec<Entry>> {
        let listed = self.wait(self.client.list_with_delimiter(Some(&key(directory)?)))?;
        let files = listed.objects.into_iter().map(|object| (object.location, Some(object.size)));
        let all = files.chain(listed.common_prefixes.into_iter().map(|prefix| (prefix, None)));
        // Consoles mark a folder with an empty object of its own name.
        let own = key(directory)?;
        let entry = |(key, bytes): (Key, _)| Some(Entry { name: key.filename()?.into(), bytes });
        Ok(all.filter(|(key, _)| *key != own).filter_map(entry).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let key = key(path)?;
        found(self.wait(async { Ok(self.client.get(&key).await?.bytes().await?.into()) }))
    }

    fn object(&self, path: &Path) -> io::Result<Option<Arc<dyn Object>>> {
        if split(path)?.1.rsplit('/').next().is_none_or(str::is_empty) {
            return Ok(None);
        }
        let meta = found(self.wait(self.client.head(&key(path)?)))?;
        Ok(meta.map(|meta| Arc::new(Version { bucket: self.clone(), meta }) as _))
    }

    fn make_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create(&self, _: &Path) -> io::Result<File> {
        tempfile::tempfile()
    }

    fn seal(&self, path: &Path, file: &File) -> io::Result<()> {
        self.wait(self.upload(&key(path)?, file))
    }

    fn rename(&self, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
        // A rename is a copy and a deletion, and a crash may have come between them.
        if let Some(there) = if replace { None } else { self.object(to)? }
            && self.object(from)?.is_none_or(|staged| staged.length() != there.length())
        {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Ok(self.wait(self.client.rename(&key(from)?, &key(to)?))?)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        found(self.wait(self.client.delete(&key(path)?))).map(drop)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        let keys = self.client.list(Some(&key(path)?)).map_ok(|object| object.location);
        Ok(self.wait(self.client.delete_stream(Box::pin(keys)).try_collect::<Vec<_>>()).map(drop)?)
    }

    fn sync(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct Version {
    bucket: Bucket,
    meta: ObjectMeta,
}

impl Object for Version {
    fn length(&self) -> u64 {
        self.meta.size
    }

    fn tag(&self) -> String {
        self.meta.e_tag.clone().unwrap_or_else(|| self.meta.last_modified.to_string())
    }

    fn get_all(&self, ranges: &[Range<u64>]) -> io::Result<Vec<bytes::Bytes>> {
        let pieces = |range: &Range<u64>| {
            let end = range.end;
            range
                .clone()
                .step_by(DOWNLOAD_BYTES as usize)
                .map(move |start| start..end.min(start + DOWNLOAD_BYTES))
        };
        let fetch = |range: Range<u64>| async {
            let options = GetOptions {
                range: Some(range.into()),
                if_match: self.meta.e_tag.clone(),
                ..GetOptions::default()
            };
            self.bucket.client.get_opts(&self.meta.location, options).await?.bytes().await
        };
        let requests = futures::stream::iter(ranges.iter().flat_map(pieces)).map(fetch).buffered(DOWNLOADS);
        let mut fetched = match self.bucket.wait(requests.try_collect::<Vec<_>>()) {
            Err(object_store::Error::Precondition { .. }) => {
                return Err(io::Error::other("it changed during the run"));
            }
            fetched => fetched?.into_iter(),
        };
        let whole = |range| match &fetched.by_ref().take(pieces(range).count()).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            several => several.concat().into(),
        };
        Ok(ranges.iter().map(whole).collect())
    }
}
