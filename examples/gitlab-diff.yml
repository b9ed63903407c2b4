# Keeps one note on each merge request up to date with the requests that it answers differently.
# Copy it to .gitlab-ci.yml, and put where you keep gatelab into GATELAB_RELEASE_URL below.
# Add the CI/CD variable GITLAB_TOKEN: a project access token with the role Reporter and the scope `api`. Untick
# "Protect variable" for it, or merge requests from ordinary branches do not get it.
# The local provider needs user namespaces, which Docker's default seccomp profile forbids: use a runner that allows
# them, such as a privileged one.
gateway-diff:
  image: buildpack-deps:stable-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GATELAB_RELEASE_URL: https://github.com/OWNER/gatelab/releases/download/v0.1.0
    GIT_DEPTH: "0"
    GATELAB_CACHE: $CI_PROJECT_DIR/.gatelab/cache
    GATELAB_PROVIDER: local
  cache:
    key: gatelab-downloads
    paths: [.gatelab/cache]
    when: always
  script:
    - apt-get update -qq && apt-get install -qq -y jq
    # Nothing is written into the checkout, where the merge request could have put a link.
    - work=$(mktemp -d)
    - curl -fsSL "$GATELAB_RELEASE_URL/install.sh" | sh -s "$work"
    # In a merged-results pipeline the checkout is a merge with the target's tip. gatelab takes `allow`, `fail-on` and
    # `manifests` from this revision.
    - |
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      echo "gatelab gave no verdict. The log of the job has the cause." > "$work/report.md"
      verdict=0
      env -u GITLAB_TOKEN "$work/gatelab" diff --base "$base" . --fail-on opened,error --markdown "$work/report.md" ||
        verdict=$?
    - |
      if [ -z "${GITLAB_TOKEN:-}" ]; then
        echo "No note was posted, because GITLAB_TOKEN is not set. A protected variable reaches only protected branches."
        exit "$verdict"
      fi
      api() { curl -fsS --header "PRIVATE-TOKEN: $GITLAB_TOKEN" "$@"; }
      notes=$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes
      marker='<!-- gatelab diff -->'
      me=$(api "$CI_API_V4_URL/user" | jq .id)
      id=$(api "$notes?per_page=100&sort=asc" | jq --arg marker "$marker" --argjson me "$me" \
        '[.[] | select(.author.id == $me and (.body | startswith($marker)))][0].id // empty')
      { echo "$marker"; cat "$work/report.md"; } > "$work/note.md"
      method=POST
      [ -z "$id" ] || method=PUT
      api --request "$method" --data-urlencode "body@$work/note.md" "$notes${id:+/$id}" > /dev/null
      exit "$verdict"
