//! AWS keys, and requests signed with them.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use regex::Regex;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use url::Url;
use zeroize::Zeroizing;

use super::cache::{SHORT_LIFETIME, Token};
use super::http::with_form;
use super::{Answer, Credentials, Error, Result, annotation, optional, required, url};

const LONGEST_SESSION_NAME: usize = 64;
const PRESIGNED_LIFETIME: Duration = Duration::from_secs(900);
const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");

/// The DNS suffix of each partition.
const PARTITIONS: [(&str, &str); 8] = [
    ("aws", "amazonaws.com"),
    ("aws-us-gov", "amazonaws.com"),
    ("aws-cn", "amazonaws.com.cn"),
    ("aws-eusc", "amazonaws.eu"),
    ("aws-iso", "c2s.ic.gov"),
    ("aws-iso-b", "sc2s.sgov.gov"),
    ("aws-iso-e", "cloud.adc-e.uk"),
    ("aws-iso-f", "csp.hci.ic.gov"),
];

pub struct Keys(Token);

#[derive(Clone, Default)]
pub struct Session {
    pub(super) key_id: String,
    pub(super) token: Option<Zeroizing<String>>,
}

pub struct Region {
    name: String,
    domain: &'static str,
}

impl Region {
    /// The region becomes part of a host name, so it may hold nothing that would end that name.
    pub fn of_arn(arn: &str) -> Result<Self> {
        static SHAPE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("^[a-z]+(-[a-z]+)+-[0-9]+$").expect("the pattern is a constant"));
        let invalid = || Error("it is not a valid ARN".into());
        let ["arn", partition, _, name, _, ..] = arn.split(':').collect::<Vec<_>>()[..] else {
            return Err(invalid());
        };
        let (_, domain) =
            PARTITIONS.into_iter().find(|(known, _)| *known == partition).ok_or_else(invalid)?;
        SHAPE.is_match(name).then(|| Self { name: name.into(), domain }).ok_or_else(invalid)
    }
}

impl Keys {
    pub fn from_secret(fields: &Value) -> Result<Self> {
        let (id, secret) =
            (required(fields, "aws_access_key_id")?, required(fields, "aws_secret_access_key")?);
        Ok(Self(keys(&id, &secret, optional(fields, "aws_session_token").as_deref())))
    }
}

/// AWS renews what it hands out at least five minutes before it expires.
fn keys(key_id: &str, secret: &str, token: Option<&str>) -> Token {
    let session = Session { key_id: key_id.into(), token: token.map(|token| token.to_owned().into()) };
    Token { secret: secret.to_owned().into(), aws: Some(session), lifetime: SHORT_LIFETIME }
}

fn keys_from_sts(answer: &Answer) -> Result<Token> {
    let element =
        |name| answer.element(name).ok_or_else(|| Error(format!("the answer of STS has no {name}")));
    Ok(keys(element("AccessKeyId")?, element("SecretAccessKey")?, Some(element("SessionToken")?)))
}

fn keys_from_agent(answer: &Answer) -> Result<Token> {
    let fields = answer.json();
    Ok(keys(
        &required(&fields, "AccessKeyId")?,
        &required(&fields, "SecretAccessKey")?,
        fields["Token"].as_str(),
    ))
}

impl Credentials {
    /// Calls an operation of a JSON service, as `role` if that is not empty.
    pub async fn call_aws(
        &self,
        service: &str,
        region: &Region,
        role: &str,
        target: &str,
        body: &Value,
    ) -> Result<Value> {
        let mut keys = self.cached_aws_keys(region).await?;
        if !role.is_empty() {
            keys = self
                .cached(format!("aws {} {role}", region.name), self.assume_role(region, role, &keys))
                .await?;
        }
        let request = self.http().post(self.aws_endpoint(service, region)?)?;
        let request =
            request.header("Content-Type", "application/x-amz-json-1.1").header("X-Amz-Target", target);
        Ok(Answer::to(signed(request.body(body.to_string()), service, region, &keys)?).await?.json())
    }

    pub(super) async fn get_from_aws(&self, service: &str, region: &Region, path: &[&str]) -> Result<Value> {
        let request = self.http().get(url(self.aws_endpoint(service, region)?.as_str(), path)?)?;
        Ok(Answer::to(signed(request, service, region, &self.cached_aws_keys(region).await?)?).await?.json())
    }

    /// An address at which STS tells who we are, to whoever also sends `header`.
    pub(super) async fn presign_caller_identity(&self, region: &Region, header: (&str, &str)) -> Result<Url> {
        let mut address = self.aws_endpoint("sts", region)?;
        address.query_pairs_mut().extend_pairs([("Action", "GetCallerIdentity"), STS_VERSION]);
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(PRESIGNED_LIFETIME);
        // The address is of use only while its keys are, and cached ones may be about to expire.
        let keys = self.aws_keys(region).await?;
        let request =
            SignableRequest::new("GET", address.as_str(), [header].into_iter(), SignableBody::empty());
        let signature = signature(request.map_err(unsigned)?, "sts", region, &keys, settings)?;
        address.query_pairs_mut().extend_pairs(signature.params());
        Ok(address)
    }

    pub(super) async fn cached_aws_keys(&self, region: &Region) -> Result<Token> {
        self.cached(format!("aws {}", region.name), self.aws_keys(region)).await
    }

    fn aws_endpoint(&self, service: &str, region: &Region) -> Result<Url> {
        let environment = self.environment();
        let given = environment.get(&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()));
        let host = match (service, environment.get("AWS_USE_FIPS_ENDPOINT") == Some("true")) {
            (_, false) => service.into(),
            ("eks", true) if region.name.starts_with("us-gov-") => service.into(),
            ("eks", true) if region.domain == "amazonaws.com" => "fips.eks".into(),
            (_, true) => format!("{service}-fips"),
        };
        let standard = format!("https://{host}.{}.{}", region.name, region.domain);
        url(given.or(environment.get("AWS_ENDPOINT_URL")).unwrap_or(&standard), &[])
    }

    async fn aws_keys(&self, region: &Region) -> Result<Token> {
        if let Some(Keys(keys)) = &self.aws {
            return Ok(keys.clone());
        }
        let Some(account) = &self.account else { return self.own_aws_keys(region).await };
        let role =
            annotation(&self.context.kubernetes.annotations(account).await?, "eks.amazonaws.com/role-arn")?;
        // Trust policies written for Flux may test this name.
        let session = format!("{}.{}.{}.fluxcd.io", account.name, account.namespace, region.name);
        self.assume_web_role(
            region,
            &role,
            &session,
            &self.account_token(account, "sts.amazonaws.com").await?,
        )
        .await
    }

    /// In the order of the AWS SDKs.
    async fn own_aws_keys(&self, region: &Region) -> Result<Token> {
        let environment = self.environment();
        if let Some(id) = environment.get("AWS_ACCESS_KEY_ID") {
            Ok(keys(id, environment.require("AWS_SECRET_ACCESS_KEY")?, environment.get("AWS_SESSION_TOKEN")))
        } else if let Some(token) = environment.read_file("AWS_WEB_IDENTITY_TOKEN_FILE") {
            let session = environment.get("AWS_ROLE_SESSION_NAME").unwrap_or("lockstep");
            self.assume_web_role(region, environment.require("AWS_ROLE_ARN")?, session, &token?).await
        } else if let Some(address) = environment.get("AWS_CONTAINER_CREDENTIALS_FULL_URI") {
            let mut request = self.http().to_metadata(Method::GET, url(address, &[])?)?;
            if let Some(token) = environment.read_file("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
                request = request.header("Authorization", token?.as_str());
            }
            keys_from_agent(&Answer::to(request).await?)
        } else if environment.get("AWS_EC2_METADATA_DISABLED") == Some("true") {
            Err(Error(
                "no sops.aws-kms or ServiceAccount is given, and the controller has no AWS identity".into(),
            ))
        } else {
            self.instance_keys().await
        }
    }

    async fn instance_keys(&self) -> Result<Token> {
        let base =
            self.environment().get("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or("http://169.254.169.254");
        let request = self.http().to_metadata(Method::PUT, url(base, &["latest/api/token"])?)?;
        let session =
            Answer::to(request.header("X-aws-ec2-metadata-token-ttl-seconds", "60").body("")).await?;
        let read = |path: String| async {
            let mut address = url(base, &[])?;
            address.set_path(&{ path });
            let request = self.http().to_metadata(Method::GET, address)?;
            Answer::to(request.header("X-aws-ec2-metadata-token", session.text())).await
        };
        let roles = "/latest/meta-data/iam/security-credentials/";
        let role = read(roles.into()).await?;
        keys_from_agent(&read(format!("{roles}{}", role.text())).await?)
    }

    async fn assume_web_role(
        &self,
        region: &Region,
        role: &str,
        session: &str,
        token: &str,
    ) -> Result<Token> {
        let session = format!("{session:.LONGEST_SESSION_NAME$}");
        let action = ("Action", "AssumeRoleWithWebIdentity");
        let form = [
            action,
            STS_VERSION,
            ("RoleArn", role),
            ("RoleSessionName", &session),
            ("WebIdentityToken", token),
        ];
        keys_from_sts(&self.http().post_form(self.aws_endpoint("sts", region)?, &form).await?)
    }

    async fn assume_role(&self, region: &Region, role: &str, keys: &Token) -> Result<Token> {
        let form =
            [("Action", "AssumeRole"), STS_VERSION, ("RoleArn", role), ("RoleSessionName", "sops@lockstep")];
        let request = with_form(self.http().post(self.aws_endpoint("sts", region)?)?, &form);
        keys_from_sts(&Answer::to(signed(request, "sts", region, keys)?).await?)
    }
}

fn signed(request: RequestBuilder, service: &str, region: &Region, keys: &Token) -> Result<RequestBuilder> {
    let (client, request) = request.build_split();
    let request = request.map_err(unsigned)?;
    let headers =
        request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
    let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body);
    let signature =
        signature(signable.map_err(unsigned)?, service, region, keys, SigningSettings::default())?;
    let request = RequestBuilder::from_parts(client, request);
    Ok(signature.headers().fold(request, |request, (name, value)| request.header(name, value)))
}

fn signature(
    request: SignableRequest,
    service: &str,
    region: &Region,
    keys: &Token,
    settings: SigningSettings,
) -> Result<SigningInstructions> {
    let Session { key_id, token } = keys.aws.clone().unwrap_or_default();
    let token = token.map(|token| token.to_string());
    let identity =
        aws_credential_types::Credentials::new(key_id, keys.secret.as_str(), token, None, "lockstep").into();
    let parameters = SigningParams::builder().identity(&identity).region(&region.name).name(service);
    let parameters = parameters.time(SystemTime::now()).settings(settings).build().map_err(unsigned)?;
    Ok(sign(request, &parameters.into()).map_err(unsigned)?.into_parts().0)
}

fn unsigned<E>(_: E) -> Error {
    Error("cannot sign the request to AWS".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_cannot_name_a_host_of_its_own() {
        let region = Region::of_arn("arn:aws-cn:kms:cn-north-1:1:key/k").unwrap();
        assert_eq!((region.name.as_str(), region.domain), ("cn-north-1", "amazonaws.com.cn"));
        for region in ["other.example/", "x@other.example#", "s3", "bucket.s3", "s3-us-west-2", ""] {
            assert!(Region::of_arn(&format!("arn:aws:kms:{region}:1:key/k")).is_err(), "{region}");
        }
    }
}
