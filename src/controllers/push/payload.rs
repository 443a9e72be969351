//! What was pushed, according to a webhook's body.

use serde_json::Value;

use super::target::{Address, Push};

/// Where the forges put a repository's addresses: GitHub, Gitea and Forgejo, then GitLab.
const GIT_ADDRESSES: [&str; 4] =
    ["/repository/clone_url", "/repository/ssh_url", "/project/git_http_url", "/project/git_ssh_url"];
const GITHUB_PACKAGES: [&str; 2] =
    ["/package/package_version/package_url", "/registry_package/package_version/package_url"];

/// Empty for an event that is no push. `None` if the body is no JSON object.
pub(super) fn pushes(body: &[u8]) -> Option<Vec<Push>> {
    // By default GitHub sends its JSON as a field of a form.
    let field = body.starts_with(b"payload=").then(|| url::form_urlencoded::parse(body).next()).flatten();
    let event = serde_json::from_slice(field.as_ref().map_or(body, |(_, json)| json.as_bytes()));
    let event: Value = event.ok().filter(Value::is_object)?;
    let text = |pointer: &str| event.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
    let at_reference = |url| Push { address: Address::of_url(url), reference: text("/ref").map(Into::into) };

    let mut pushes = Vec::from_iter(text("/url").map(at_reference));
    if text("/ref").is_some() {
        pushes.extend(GIT_ADDRESSES.into_iter().filter_map(text).map(at_reference));
    }
    pushes.extend(GITHUB_PACKAGES.into_iter().filter_map(text).filter_map(of_package));
    pushes.extend(event["events"].as_array().into_iter().flatten().filter_map(of_registry_event));
    Some(pushes)
}

/// A version with no tag ends in a bare colon.
fn of_package(url: &str) -> Option<Push> {
    let (name, tag) = url.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((url, ""));
    Some(Push { address: Address::of_image(name)?, reference: (!tag.is_empty()).then(|| tag.into()) })
}

/// The registry of the Distribution project also reports pulls, ours among them, and each layer.
fn of_registry_event(event: &Value) -> Option<Push> {
    let target = Some(&event["target"]).filter(|_| event["action"] == "push")?;
    let name = format!("{}/{}", event["request"]["host"].as_str()?, target["repository"].as_str()?);
    Some(Push { address: Address::of_image(&name)?, reference: Some(target["tag"].as_str()?.into()) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn first(body: impl ToString) -> Option<Push> {
        pushes(body.to_string().as_bytes()).unwrap().into_iter().next()
    }

    fn push(url: &str, reference: Option<&str>) -> Option<Push> {
        Some(Push { address: Address::of_url(url), reference: reference.map(Into::into) })
    }

    #[test]
    fn each_sender_names_a_repository_and_a_reference() {
        let (url, main) = ("https://git.test/a/b.git", "refs/heads/main");
        let github = json!({"ref": main, "repository": {"clone_url": url}}).to_string();
        let form =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &github).finish();
        for body in [
            github,
            form,
            json!({"ref": main, "project": {"git_ssh_url": "git@git.test:a/b.git"}}).to_string(),
        ] {
            assert_eq!(first(body), push(url, Some(main)));
        }
        assert_eq!(first(json!({"url": url})), push(url, None));
        let package = |url| first(json!({"package": {"package_version": {"package_url": url}}}));
        assert_eq!(package("r.test/Team/app:v1"), push("oci://r.test/team/app", Some("v1")));
        assert_eq!(package("r.test/team/app:"), push("oci://r.test/team/app", None));
    }

    #[test]
    fn other_events_are_no_pushes_and_other_bodies_no_events() {
        assert_eq!(first(json!({"zen": "ping", "repository": {"clone_url": "https://git.test/a"}})), None);
        let pull = json!({"action": "pull", "request": {"host": "r.test"}, "target": {"repository": "a", "tag": "b"}});
        assert_eq!(first(json!({"events": [pull]})), None);
        assert!([&b""[..], b"[]", b"payload=%7B", b"\xff"].iter().all(|body| pushes(body).is_none()));
    }
}
