"""Executing a GraphQL request, with an empty value for any field that is not implemented."""

from functools import cache
from pathlib import Path
from typing import Any

import graphql
from graphql import GraphQLResolveInfo, GraphQLSchema

from ..payloads import Json
from ..state import Refusal, Token, World
from .mutations import Mutations
from .nodes import Node, connection
from .queries import query_root

_RULES = list(graphql.specified_rules)
# GitHub accepts queries of gh's that this rule rejects.
_RULES.remove(graphql.OverlappingFieldsCanBeMergedRule)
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
    """Read the schema, once in each process."""
    document = graphql.parse(file.read_text("utf-8"), no_location=True)
    return graphql.build_ast_schema(document, assume_valid=True)


def answer_query(schema: GraphQLSchema, world: World, token: Token, request: Json) -> Json:
    """Execute the query or mutation in a request's body, and return the body of the reply."""
    try:
        document = graphql.parse(str(request.get("query", "")))
        errors = graphql.validate(schema, document, _RULES)
    except graphql.GraphQLError as error:
        errors = [error]
    if errors:
        return {"errors": [error.formatted for error in errors]}
    variables = request.get("variables")
    if not isinstance(variables, dict):
        variables = None
    result = graphql.execute_sync(
        schema,
        document,
        root_value=query_root(world, token) | Mutations(world, token).root(),
        context_value=world,
        variable_values=variables,
        operation_name=request.get("operationName"),
        field_resolver=_resolve_field,
    )
    reply: Json = {"data": result.data}
    if result.errors:
        reply["errors"] = [_report_error(error, world) for error in result.errors]
    return reply


def _report_error(error: graphql.GraphQLError, world: World) -> Json:
    """Return an error as the reply lists it. Note a gap if it is our fault and not the query's."""
    cause = error.original_error
    if isinstance(cause, Refusal):
        return {"type": _ERROR_TYPES.get(cause.status, "UNPROCESSABLE"), **error.formatted}
    if error.path:  # the query was valid, and one of our fields raised
        path = ".".join(str(step) for step in error.path)
        world.note_gap(f"GraphQL {path}")
    return dict(error.formatted)


def _resolve_field(source: Node, info: "GraphQLResolveInfo[World]", **arguments: Any) -> Any:
    """Return the value of one field of a node. If the node lacks it, return a blank value."""
    name = info.field_name
    if name in source:
        value = source[name]
        if callable(value):
            value = value(**arguments)
        type_name = graphql.get_named_type(info.return_type).name
        if isinstance(value, list) and type_name.endswith("Connection"):
            return connection(value, **arguments)
        return value
    if name not in _TRULY_EMPTY and not source.get("blank"):
        info.context.note_gap(f"GraphQL {info.parent_type.name}.{name}")
    if info.parent_type is info.schema.mutation_type:
        raise Refusal(501, f"The embedded GitHub does not implement {name}")
    return _blank_value(info.return_type, info.schema)


def _blank_value(field_type: graphql.GraphQLOutputType, schema: GraphQLSchema) -> Any:
    """Return an empty value of a type.

    An empty node is marked "blank", so that its own fields are not noted as further gaps.
    """
    kind: Any = field_type
    is_required = isinstance(field_type, graphql.GraphQLNonNull)
    if is_required:
        kind = kind.of_type
    if isinstance(kind, graphql.GraphQLList):
        return []
    if kind.name.endswith("Connection"):
        return connection([]) | {"blank": True}
    if not is_required:
        return None
    if isinstance(kind, graphql.GraphQLEnumType):
        return next(iter(kind.values))
    if isinstance(kind, graphql.GraphQLScalarType):
        return _BLANK_SCALARS.get(kind.name, "")
    if graphql.is_abstract_type(kind):
        kind = schema.get_possible_types(kind)[0]
    return {"__typename": kind.name, "blank": True}
