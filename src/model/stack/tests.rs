use serde_json::json;

use super::*;
use crate::model::error::{ErrorKind, Result};

fn resolve(text: &str) -> Result<Stack> {
    Catalog::built_in()?.resolve(&StackRequest::parse_stack(text)?)
}

fn with_overlay(text: &str) -> Catalog {
    let mut catalog = Catalog::built_in().unwrap();
    catalog.merge(Catalog::parse("overlay.yaml", text).unwrap());
    catalog
}

#[test]
fn the_default_stack_is_the_newest_controller_that_has_been_run_on_what_it_was_built_for() {
    let catalog = Catalog::built_in().unwrap();
    let stack = catalog.resolve(&StackRequest::default()).unwrap();
    let mut from_default = catalog.envoy_gateway.releases.range(&stack.envoy_gateway.version..);
    assert!(!from_default.next().unwrap().1.not_run && from_default.all(|(_, release)| release.not_run));
    assert_eq!(stack.gateway_api.version(), Some(&stack.envoy_gateway.gateway_api));
    assert_eq!(stack.channel, Channel::Experimental);
    assert_eq!(stack.skew(), []);
}

#[test]
fn a_minor_means_its_newest_patch_in_numeric_order() {
    let stack = resolve("envoy-gateway=1.3,gateway-api=V1.1,kubernetes=v1.29").unwrap();
    assert_eq!(stack.id(), "eg1.3.3-ga1.1.1-experimental-k8s1.29.14");
}

#[test]
fn every_controller_resolves_to_a_bundle_that_the_catalog_lists() {
    let catalog = Catalog::built_in().unwrap();
    for version in catalog.versions(Project::EnvoyGateway) {
        let controller = catalog.envoy_gateway(&version).unwrap();
        assert!(catalog.versions(Project::GatewayApi).contains(&controller.gateway_api), "{version}");
    }
}

#[test]
fn an_unknown_version_lists_the_known_ones_and_says_how_to_add_it() {
    for (key, known) in [("envoy-gateway", "v1.7.1"), ("gateway-api", "v1.5.1"), ("kubernetes", "v1.34.3")] {
        let error = resolve(&format!("{key}=9.9.9")).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.message.contains(known), "{error}");
        assert!(error.to_string().contains(&format!("gatelab versions add {key} v9.9.9")), "{error}");
    }
}

#[test]
fn skew_is_noted_by_minor_and_only_where_a_controller_runs() {
    let notes = |text| resolve(text).unwrap().skew().into_iter().map(|note| note.message).collect::<Vec<_>>();
    assert!(notes("envoy-gateway=1.7.1,gateway-api=1.4.0").is_empty());
    assert_eq!(
        notes("envoy-gateway=1.7.1,gateway-api=1.5.1,kubernetes=1.31.4"),
        [
            "Envoy Gateway v1.7.1 was built for Gateway API v1.4.1, not v1.5.1",
            "Envoy Gateway v1.7.1 supports Kubernetes v1.32 to v1.35, not v1.31.4"
        ]
    );
    assert_eq!(Stack { controller: false, ..resolve("kubernetes=1.29").unwrap() }.skew(), []);
}

#[test]
fn a_gated_kind_is_watched_only_when_the_settings_enable_it() {
    let mut stack = resolve("envoy-gateway=1.7.1").unwrap();
    let group =
        |stack: &Stack| stack.watches().into_iter().find(|watch| watch.kind == "XListenerSet").map(|it| it.group);
    assert_eq!(group(&stack), None);
    stack.controller_config = Some(json!({"gatewayAPI": {"enabled": ["XListenerSet"]}}));
    assert_eq!(group(&stack).unwrap(), "gateway.networking.x-k8s.io");
}

#[test]
fn a_new_minor_inherits_and_a_prerelease_is_never_the_default() {
    let catalog = with_overlay(
        "schema: 1\nenvoyGateway:\n  releases:\n    v1.90.0: {gatewayApi: v1.6.1}\n    v1.91.0-rc.1: {gatewayApi: v1.6.1}\n",
    );
    let controller = catalog.resolve(&StackRequest::default()).unwrap().envoy_gateway;
    assert_eq!(controller.version.to_string(), "v1.90.0");
    assert_eq!(controller.inherited.as_ref(), catalog.envoy_gateway.minors.keys().last());
    assert!(catalog.pick(Project::EnvoyGateway, "1.91").is_err());
    assert!(catalog.pick(Project::EnvoyGateway, "1.91.0-rc.1").is_ok());
}

#[test]
fn a_release_that_has_not_been_run_is_taken_only_by_name() {
    let catalog =
        with_overlay("schema: 1\nenvoyGateway:\n  releases:\n    v1.90.0: {gatewayApi: v1.6.1, notRun: true}\n");
    assert_eq!(catalog.resolve(&StackRequest::default()).unwrap(), resolve("channel=experimental").unwrap());
    for name in ["latest", "1.90"] {
        assert_eq!(catalog.pick(Project::EnvoyGateway, name).unwrap().to_string(), "v1.90.0");
    }
}

#[test]
fn an_added_patch_takes_its_envoy_from_its_own_minor() {
    let catalog = with_overlay("schema: 1\nenvoyGateway:\n  releases:\n    v1.5.1: {gatewayApi: v1.3.0}\n");
    let controller = catalog.envoy_gateway(&"1.5.1".parse().unwrap()).unwrap();
    assert_eq!((controller.envoy.minor(), controller.inherited), ((1, 35), None));
}

#[test]
fn an_overlay_from_a_later_gatelab_is_named_as_such() {
    let error = Catalog::parse("overlay.yaml", "schema: 2\nnovelty: true\n").unwrap_err();
    assert!(error.message.contains("schema 2"), "{error}");
}

#[test]
fn a_bad_stack_names_its_fault() {
    for (text, cause) in [
        ("1.8.3", "`1.8.3` is not KEY=VALUE"),
        ("envoy=1.8.3", "unknown key `envoy`"),
        ("channel=beta", "unknown channel `beta`"),
        ("kubernetes=", "`kubernetes` has no value"),
        ("gateway-api=1.4,gateway-api=1.5", "`gateway-api` is given twice"),
    ] {
        let error = StackRequest::parse_stack(text).unwrap_err();
        assert!(error.message.ends_with(cause) || error.message.contains(&format!("{cause}:")), "{error}");
    }
}

#[test]
fn files_and_urls_are_told_from_versions() {
    let source = |text: &str| resolve(&format!("gateway-api={text}")).unwrap().gateway_api.source;
    assert_eq!(source("1.5.1.yaml"), Bundle::File("1.5.1.yaml".into()));
    assert_eq!(source("./bundle"), Bundle::File("./bundle".into()));
    assert_eq!(source("https://a.test/b?c=d"), Bundle::Url("https://a.test/b?c=d".into()));
}

mod cells {
    use crate::model::error::Result;
    use crate::model::stack::matrix::{Axes, Choice, cells};
    use crate::model::stack::{Catalog, Channel, StackRequest};

    fn list(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    fn axes(envoy_gateway: &str, gateway_api: &str, kubernetes: &str) -> Axes {
        let [envoy_gateway, gateway_api, kubernetes] = [envoy_gateway, gateway_api, kubernetes].map(list);
        Axes { envoy_gateway, gateway_api, kubernetes, channel: Vec::new() }
    }

    /// Each cell as its four values.
    fn plan(axes: &Axes, include: &str, exclude: &str) -> Result<Vec<String>> {
        let [include, exclude] =
            [include, exclude].map(|text| crate::model::yaml::from_str::<Vec<Choice>>("", text).unwrap());
        let cells = cells(&Catalog::built_in()?, &StackRequest::default(), axes, &include, &exclude)?;
        let words = |cell: Choice| {
            let channel = cell.channel.as_ref().map(Channel::to_string);
            [cell.envoy_gateway, cell.gateway_api, channel, cell.kubernetes].map(Option::unwrap).join(" ")
        };
        Ok(cells.into_iter().map(words).collect())
    }

    #[test]
    fn gateway_api_follows_each_controller_and_no_stack_comes_twice() {
        let both = Axes { channel: vec![Channel::Standard, Channel::Experimental], ..axes("1.6 1.6.0 v1.6.7", "", "") };
        assert_eq!(
            plan(&both, "[]", "[]").unwrap(),
            [
                "v1.6.7 v1.4.1 standard v1.34",
                "v1.6.7 v1.4.1 experimental v1.34",
                "v1.6.0 v1.4.0 standard v1.34",
                "v1.6.0 v1.4.0 experimental v1.34"
            ]
        );
    }

    #[test]
    fn supported_keeps_to_upstreams_table() {
        let supported = |axes| plan(&axes, "[]", "[]").unwrap().join(", ").replace(" experimental", "");
        assert_eq!(
            supported(axes("1.2", "supported", "supported")),
            "v1.2.8 v1.2.1 v1.29, v1.2.8 v1.2.1 v1.30, v1.2.8 v1.2.1 v1.31"
        );
        assert_eq!(supported(axes("supported", "", "1.29")), "v1.2.8 v1.2.1 v1.29, v1.3.3 v1.2.1 v1.29");
        assert_eq!(supported(axes("supported", "1.3", "1.30.3")), "v1.4.6 v1.3.0 v1.30.3, v1.5.9 v1.3.0 v1.30.3");
        assert_eq!(supported(axes("1.6.0", "supported 1.5.1", "")), "v1.6.0 v1.4.0 v1.34, v1.6.0 v1.5.1 v1.34");
    }

    #[test]
    fn exclude_needs_all_its_keys_to_match_and_include_comes_after_it() {
        let include = "[{envoy-gateway: 1.7.0, gateway-api: 1.5.0, kubernetes: 1.30}]";
        let exclude = "[{envoy-gateway: 1.7, gateway-api: 1.5}]";
        assert_eq!(
            plan(&axes("1.7.1 1.8.3", "1.4.1 1.5.1", ""), include, exclude).unwrap(),
            [
                "v1.7.1 v1.4.1 experimental v1.34",
                "v1.8.3 v1.4.1 experimental v1.34",
                "v1.8.3 v1.5.1 experimental v1.34",
                "v1.7.0 v1.5.0 experimental v1.30"
            ]
        );
        assert_eq!(plan(&Axes::default(), include, "[]").unwrap(), ["v1.7.0 v1.5.0 experimental v1.30"]);
    }

    #[test]
    fn a_matrix_that_cannot_be_meant_is_refused() {
        let wide = axes("1.2 1.3 1.4 1.5 1.6 1.7 1.8", "1.0 1.1 1.2 1.3 1.4 1.5 1.6", "1.29 1.30 1.31 1.32 1.33 1.34");
        for (axes, exclude, cause) in [
            (axes("1.8", "", ""), "[{envoy-gateway: 1.8}]", "has no cell"),
            (axes("1.8", "", ""), "[{}]", "is empty"),
            (axes("1.8", "", ""), "[{kubernetes: 1.3}]", "unknown Kubernetes version `1.3`"),
            (axes("1.8 0.1", "", ""), "[]", "unknown Envoy Gateway version `0.1`"),
            (wide, "[]", "more than 256 cells"),
        ] {
            let message = plan(&axes, "[]", exclude).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
