# Keeps one note on each merge request up to date with the requests that it answers differently.
# Copy it to .gitlab-ci.yml, and set two CI/CD variables: GATELAB_RELEASE_URL, where a release's files are, and
# GITLAB_TOKEN, a project access token with the scope `api`. The runner has to allow user namespaces.
gateway-diff:
  image: buildpack-deps:stable-scm
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
    GATELAB_CACHE: $CI_PROJECT_DIR/.gatelab/cache
    GATELAB_PROVIDER: local
  cache:
    key: gatelab-downloads
    paths: [.gatelab/cache]
    when: always
  script:
    - apt-get update -qq && apt-get install -qq -y jq
    - curl -fsSL "$GATELAB_RELEASE_URL/install.sh" | sh -s .gatelab/bin
    - echo "gatelab gave no verdict. The log of the job has the cause." > report.md
    - .gatelab/bin/gatelab diff --base "$CI_MERGE_REQUEST_DIFF_BASE_SHA" . --fail-on opened,error --markdown report.md
  after_script:
    - |
      api() { curl -fsS --header "PRIVATE-TOKEN: $GITLAB_TOKEN" "$@"; }
      notes=$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes
      marker='<!-- gatelab diff -->'
      id=$(api "$notes?per_page=100&sort=asc" | jq --arg marker "$marker" --argjson me "$(api "$CI_API_V4_URL/user" | jq .id)" \
        '[.[] | select(.author.id == $me and (.body | startswith($marker)))][0].id // empty')
      { echo "$marker"; cat report.md; } > note.md
      api --request "$([ -n "$id" ] && echo PUT || echo POST)" --data-urlencode body@note.md "$notes${id:+/$id}" > /dev/null
