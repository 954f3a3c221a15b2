"""GraphQL, executed against GitHub's published schema."""

from functools import cache
from pathlib import Path
from typing import Any

import graphql
from graphql import GraphQLResolveInfo, GraphQLSchema

from .mutations import Mutations
from .nodes import Node, connection, query_root
from .payloads import Json
from .state import Refusal, Token, World

# GitHub accepts queries of gh's that this rule rejects.
_RULES = [r for r in graphql.specified_rules if r is not graphql.OverlappingFieldsCanBeMergedRule]
_ERROR_TYPES = {403: "FORBIDDEN", 404: "NOT_FOUND"}
_BLANK_SCALARS = {"Int": 0, "Float": 0.0, "Boolean": False, "DateTime": "1970-01-01T00:00:00Z"}
# Fields for which nothing is the true answer here, so that asking is no gap.
_TRULY_EMPTY = """
    clientMutationId milestone milestones reactionGroups reactions projectCards projectItems
    projects projectsV2 issueType issueTypes issueFieldValues parent subIssues subIssuesSummary
    blockedBy blocking locked activeLockReason isPinned closedByPullRequestsReferences
    includesCreatedEdit isMinimized minimizedReason lastEditedAt editor
    reviews latestReviews reviewRequests reviewDecision reviewThreads autoMergeRequest
    statusCheckRollup isCrossRepository maintainerCanModify potentialMergeCommit isInMergeQueue
    isMergeQueueEnabled closingIssuesReferences branchProtectionRule submodule
    isFork isArchived archivedAt isTemplate isMirror mirrorUrl templateRepository forkCount forks
    stargazerCount watchers diskUsage licenseInfo latestRelease releases codeOfConduct contactLinks
    fundingLinks issueTemplates pullRequestTemplates hasDiscussionsEnabled deleteBranchOnMerge
    autoMergeAllowed isBlankIssuesEnabled isSecurityPolicyEnabled securityPolicyUrl
    isUserConfigurationRepository openGraphImageUrl usesCustomOpenGraphImage viewerCanAdminister
    viewerDefaultCommitEmail viewerDefaultMergeMethod viewerHasStarred viewerPossibleCommitEmails
    viewerSubscription teams organizations
""".split()  # noqa: SIM905


@cache
def load_schema(file: Path) -> GraphQLSchema:
    document = graphql.parse(file.read_text("utf-8"), no_location=True)
    return graphql.build_ast_schema(document, assume_valid=True)


def answer(schema: GraphQLSchema, world: World, token: Token, request: Json) -> Json:
    try:
        document = graphql.parse(str(request.get("query", "")))
        errors = graphql.validate(schema, document, _RULES)
    except graphql.GraphQLError as error:
        errors = [error]
    if errors:
        return {"errors": [error.formatted for error in errors]}
    variables = request.get("variables")
    result = graphql.execute_sync(
        schema,
        document,
        root_value=query_root(world, token) | Mutations(world, token).root(),
        context_value=world,
        variable_values=variables if isinstance(variables, dict) else None,
        operation_name=request.get("operationName"),
        field_resolver=_resolve,
    )
    found = [_formatted(error, world) for error in result.errors or ()]
    return {"data": result.data} | ({"errors": found} if found else {})


def _formatted(error: graphql.GraphQLError, world: World) -> Json:
    if isinstance(cause := error.original_error, Refusal):
        return {"type": _ERROR_TYPES.get(cause.status, "UNPROCESSABLE"), **error.formatted}
    if error.path:  # our fault, not the query's
        world.note_gap(f"GraphQL {'.'.join(map(str, error.path))}")
    return dict(error.formatted)


def _resolve(source: Node, info: "GraphQLResolveInfo[World]", **arguments: Any) -> Any:
    name, kind = info.field_name, graphql.get_named_type(info.return_type).name
    if name in source:
        value = source[name](**arguments) if callable(source[name]) else source[name]
        is_listed = isinstance(value, list) and kind.endswith("Connection")
        return connection(value, **arguments) if is_listed else value
    if not (name in _TRULY_EMPTY or source.get("blank")):
        info.context.note_gap(f"GraphQL {info.parent_type.name}.{name}")
    if info.parent_type is info.schema.mutation_type:
        raise Refusal(501, f"The embedded GitHub does not implement {name}")
    return _blank(info.return_type, info.schema)


def _blank(wrapped: graphql.GraphQLOutputType, schema: GraphQLSchema) -> Any:
    """An empty value of the right type."""
    kind: Any = wrapped.of_type if isinstance(wrapped, graphql.GraphQLNonNull) else wrapped
    if isinstance(kind, graphql.GraphQLList):
        return []
    if kind.name.endswith("Connection"):
        return connection([]) | {"blank": True}
    if kind is wrapped:
        return None
    if isinstance(kind, graphql.GraphQLEnumType):
        return next(iter(kind.values))
    if isinstance(kind, graphql.GraphQLScalarType):
        return _BLANK_SCALARS.get(kind.name, "")
    concrete = schema.get_possible_types(kind)[0] if graphql.is_abstract_type(kind) else kind
    return {"__typename": concrete.name, "blank": True}
