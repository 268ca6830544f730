# Read only with --config=workspace. MODULE.bazel is the default.
workspace(name = "fatwood")

load("//:repositories.bzl", "fatwood_repositories")

fatwood_repositories()

register_toolchains("//toolchains:all")

load("//rules:repositories/development.bzl", "declare_development_repositories")

declare_development_repositories()
