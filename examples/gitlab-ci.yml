# Runs each cell of the matrix in gatelab.yaml as a job of its own, and merges their reports into one grid.
# Copy it to .gitlab-ci.yml, and put where you keep gatelab into GATELAB_RELEASE_URL below.
# The local provider needs user namespaces, which Docker's default seccomp profile forbids: use a runner that allows
# them, such as a privileged one.
stages: [build, test, report]

default:
  image: buildpack-deps:stable-scm
  before_script:
    - curl -fsSL "$GATELAB_RELEASE_URL/install.sh" | sh -s /usr/local/bin
    # gatelab.yaml comes from the target branch, so that a change cannot drop the cells that it fails.
    - |
      target=${CI_MERGE_REQUEST_TARGET_BRANCH_NAME:-$CI_DEFAULT_BRANCH}
      if [ "${CI_COMMIT_BRANCH:-}" != "$target" ]; then
        git fetch --quiet --depth 1 origin "$target"
        rm -rf gatelab.yaml gatelab.yml
        git ls-tree --name-only FETCH_HEAD gatelab.yaml gatelab.yml | xargs -r git checkout FETCH_HEAD --
      fi

variables:
  GATELAB_RELEASE_URL: https://github.com/OWNER/gatelab/releases/download/v0.1.0
  GATELAB_CACHE: $CI_PROJECT_DIR/.gatelab/cache
  GATELAB_PROVIDER: local

plan:
  stage: build
  script:
    - rm -f plan.json && gatelab matrix --plan > plan.json
  artifacts:
    paths: [plan.json]

# GitLab cannot size a matrix at run time, so each of these jobs takes every fourth cell of the plan.
cells:
  stage: test
  parallel: 4
  cache:
    key: gatelab-downloads-$CI_NODE_INDEX
    paths: [.gatelab/cache]
    when: always
  script:
    - apt-get update -qq && apt-get install -qq -y jq
    - rm -rf cells share.json && mkdir cells
    - |
      jq --argjson job "$CI_NODE_INDEX" --argjson jobs "$CI_NODE_TOTAL" \
        '{matrix: {include: [.include | to_entries[] | select(.key % $jobs == $job - 1) | .value]}}' \
        plan.json > share.json
    - |
      if jq --exit-status '.matrix.include != []' share.json; then
        gatelab matrix tls-passthrough cors --config share.json --json "cells/$CI_NODE_INDEX.json"
      fi
  artifacts:
    when: always
    paths: [cells]

grid:
  stage: report
  when: always
  script:
    - gatelab report cells/*.json --junit report.xml --html report.html
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: report.xml
