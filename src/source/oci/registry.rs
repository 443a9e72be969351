//! What can be asked of one repository. Everything that has a digest is checked against it.

use std::io::{Read, Seek};

use reqwest::header::{HeaderMap, LINK};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::manifest::{ANY_MANIFEST, Descriptor, INDEX, Manifest, or_default};
use super::session::Session;
use super::{Error, Layer, Reference, Tag};
use crate::http_client::to_memory;
use crate::source::download::{self, DownloadError};
use crate::source::{Algorithm, Digest, Limits, blocking};

/// The size up to which registries are expected to take a manifest.
const LARGEST_MANIFEST: u64 = 4 << 20;
const LARGEST_TAG_LIST: u64 = 16 << 20;
const MOST_PAGES: usize = 1000;
const DEEPEST_INDEX: usize = 4;

pub struct Registry {
    pub(super) session: Session,
    pub(super) limits: Limits,
}

impl Registry {
    pub async fn tags(&mut self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(deserialize_with = "or_default")]
            tags: Vec<String>,
        }
        // Some registries refuse larger pages.
        let pages: Vec<Page> = self.pages("tags/list?n=1000", "list of tags", LARGEST_TAG_LIST).await?;
        Ok(pages.into_iter().flat_map(|page| page.tags).collect())
    }

    /// From here on only the digest may be used: a tag can move between two requests.
    pub async fn resolve(&mut self, reference: &Reference) -> Result<Digest, Error> {
        let tag = match reference {
            Reference::Digest(digest) => return Ok(digest.clone()),
            Reference::Tag(tag) => tag,
        };
        // Registries do not count HEAD as a pull, but need not answer it, nor name the digest.
        let url = self.session.url(&format!("manifests/{tag}"))?;
        let head = self.session.send(Method::HEAD, url, ANY_MANIFEST).await?;
        let named = head.headers().get("docker-content-digest").filter(|_| head.status() == StatusCode::OK);
        match named.and_then(|value| value.to_str().ok()?.parse().ok()) {
            Some(digest) => Ok(digest),
            None => Ok(Algorithm::Sha256.digest(&self.manifest_text(reference).await?[..])?),
        }
    }

    /// The manifest with this digest or, for an index, the one that it stands for. With its own digest.
    pub async fn image_manifest(&mut self, digest: &Digest) -> Result<(Digest, Manifest), Error> {
        let mut digest = digest.clone();
        for _ in 0..DEEPEST_INDEX {
            let manifest = self.manifest(&Reference::Digest(digest.clone())).await?;
            match manifest.child()? {
                Some(child) => digest = child,
                None => return Ok((digest, manifest)),
            }
        }
        Err(Error::Malformed("index: it is nested too deeply".into()))
    }

    pub async fn layer(&mut self, layer: &Descriptor) -> Result<Layer, Error> {
        self.limits.check_bytes(layer.size)?;
        let (what, expected) = (format!("layer {}", layer.digest), layer.digest.clone());
        let response = self.get(self.session.url(&format!("blobs/{expected}"))?, &what, "*/*").await?;
        let mut file = download::to_file(response, layer.size).await.map_err(|error| match error {
            DownloadError::Body(cause) => Error::reading(&what, layer.size)(cause),
            DownloadError::Disk(cause) => Error::Disk(cause),
        })?;
        blocking(move || {
            check_digest(&file, &expected)?;
            file.rewind()?;
            Ok(Layer(file))
        })
        .await
    }

    pub(super) async fn small_blob(&mut self, layer: &Descriptor) -> Result<Vec<u8>, Error> {
        let digest = &layer.digest;
        let content = self.read(&format!("blobs/{digest}"), &format!("layer {digest}"), "*/*").await?;
        check_digest(&content[..], digest)?;
        Ok(content)
    }

    pub(super) async fn manifest(&mut self, reference: &Reference) -> Result<Manifest, Error> {
        decode(&self.manifest_text(reference).await?, "manifest")
    }

    /// What is attached to a manifest under the tag `<algorithm>-<hex><suffix>`, if anything.
    pub(super) async fn attached(&mut self, digest: &Digest, suffix: &str) -> Result<Manifest, Error> {
        let tag = format!("{}{suffix}", digest.to_string().replace(':', "-"));
        let Ok(tag) = tag.parse::<Tag>() else { return Ok(Manifest::default()) };
        match self.manifest(&Reference::Tag(tag)).await {
            Err(Error::NotFound(_)) => Ok(Manifest::default()),
            found => found,
        }
    }

    /// The manifests that name this one as their subject. Where a registry cannot tell, clients keep an
    /// index of them under a tag.
    pub(super) async fn referrers(&mut self, digest: &Digest) -> Result<Vec<Descriptor>, Error> {
        match self
            .pages::<Manifest>(&format!("referrers/{digest}"), "list of referrers", LARGEST_MANIFEST)
            .await
        {
            Ok(pages) => Ok(pages.into_iter().flat_map(|page| page.manifests).collect()),
            Err(error) if lacks_the_api(&error) => Ok(self.attached(digest, "").await?.manifests),
            Err(error) => Err(error),
        }
    }

    async fn manifest_text(&mut self, reference: &Reference) -> Result<Vec<u8>, Error> {
        let text = self
            .read(&format!("manifests/{reference}"), &format!("manifest '{reference}'"), ANY_MANIFEST)
            .await?;
        if let Reference::Digest(expected) = reference {
            check_digest(&text[..], expected)?;
        }
        Ok(text)
    }

    /// A list that cannot be read to its end is an error: a part would hide the highest version.
    async fn pages<T: DeserializeOwned>(
        &mut self,
        path: &str,
        what: &str,
        limit: u64,
    ) -> Result<Vec<T>, Error> {
        let (mut pages, mut allowance, mut url) = (Vec::new(), limit, self.session.url(path)?);
        let accept = format!("application/json, {INDEX}");
        while pages.len() < MOST_PAGES {
            let response = self.get(url, what, &accept).await?;
            let next = next_page(response.headers(), response.url())?;
            let page = to_memory(response, allowance).await.map_err(Error::reading(what, limit))?;
            allowance -= page.len() as u64;
            pages.push(decode(&page, what)?);
            let Some(next) = next else { return Ok(pages) };
            url = next;
        }
        Err(Error::Malformed(format!("{what}: it has more than {MOST_PAGES} pages")))
    }

    async fn read(&mut self, path: &str, what: &str, accept: &str) -> Result<Vec<u8>, Error> {
        let response = self.get(self.session.url(path)?, what, accept).await?;
        to_memory(response, LARGEST_MANIFEST).await.map_err(Error::reading(what, LARGEST_MANIFEST))
    }

    async fn get(&mut self, url: Url, what: &str, accept: &str) -> Result<Response, Error> {
        let response = self.session.send(Method::GET, url, accept).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::NOT_FOUND => Err(Error::NotFound(what.into())),
            status => Err(Error::Status { what: what.into(), status }),
        }
    }
}

/// Registries say so in many ways, among them a web page.
fn lacks_the_api(error: &Error) -> bool {
    match error {
        Error::Status { status, .. } => matches!(status.as_u16(), 400 | 405 | 406 | 501),
        error => matches!(error, Error::NotFound(_) | Error::Malformed(_)),
    }
}

fn check_digest(content: impl Read, expected: &Digest) -> Result<(), Error> {
    let actual = expected.algorithm().digest(content)?;
    if actual == *expected {
        Ok(())
    } else {
        Err(Error::DigestMismatch { expected: expected.clone(), actual })
    }
}

/// The parser's own message would quote the text, and that may be any server's.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|_| Error::Malformed(what.into()))
}

/// From a header such as `Link: </v2/app/tags/list?last=b>; rel="next"`.
fn next_page(headers: &HeaderMap, current: &Url) -> Result<Option<Url>, Error> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let mut links = links.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let next = links.find(|(_, parameters)| parameters.contains("next"));
    next.map(|(target, _)| current.join(target).map_err(|_| Error::Malformed("Link header".into())))
        .transpose()
}
