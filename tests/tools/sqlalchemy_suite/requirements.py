"""What SQLAlchemy's compliance suite may ask of the dialect, beyond its defaults."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

OPEN = """
    aggregate_order_by array_type autocommit boolean_col_expressions create_table_as ctes
    ctes_on_dml ctes_with_update_delete ctes_with_values date_historic datetime_historic
    datetime_interval datetime_literals datetime_timezone datetime_timezone_historic dbapi_lastrowid
    delete_from emulated_lastrowid except_ expression_server_defaults fetch_expression fetch_first
    fetch_no_order_by foreign_key_ddl foreign_keys float_or_double_precision_behaves_generically index_ddl_if_exists
    indexes_check_column_order infinity_floats intersect isolation_level json_type
    legacy_unconditional_json_extract
    mod_operator_as_percent_sign nullsordering nvarchar_types order_by_label_with_expression
    percent_schema_names precision_numerics_enotation_small precision_numerics_many_significant_digits
    precision_numerics_retains_significant_digits reflect_indexes_with_ascdesc regexp_match
    reflect_table_options
    regexp_replace schemas server_defaults skip_autocommit_rollback supports_bitwise_and
    supports_bitwise_not supports_bitwise_or supports_bitwise_shift supports_bitwise_xor
    supports_distinct_on table_ddl_if_exists table_value_constructor time_timezone tuple_in unicode_ddl
    unique_constraints_reflect_as_index unique_index_reflect_as_unique_constraints update_from
    uuid_data_type window_functions window_range window_range_non_numeric window_range_numeric
"""
CLOSED = {
    "MongoDB has no foreign keys": """foreign_key_constraint_reflection cross_schema_fk_reflection
        self_referential_foreign_keys foreign_keys_reflect_as_index repeated_column_foreign_keys
        repeated_remote_col_foreign_keys foreign_key_constraint_name_reflection
        foreign_key_constraint_option_reflection_ondelete fk_constraint_option_reflection_ondelete_noaction
        foreign_key_constraint_option_reflection_onupdate fk_constraint_option_reflection_ondelete_restrict
        fk_constraint_option_reflection_onupdate_restrict""",
    "A fraction in JSON is a BSON double": "cast_precision_numerics_many_significant_digits",
    "A BSON date has milliseconds": "datetime_microseconds timestamp_microseconds",
    "MongoDB has no temporary collections": """temporary_tables temp_table_reflection
        temp_table_reflect_indexes temp_table_names has_temp_table temporary_views create_temp_table_as
        temp_table_comment_reflection""",
    "A MongoDB view is a pipeline, and cannot hold SQL": """views view_reflection
        view_column_reflection materialized_views materialized_views_reflect_pk create_or_replace_view""",
    "A validator cannot evaluate SQL": "check_constraint_reflection inline_check_constraint_reflection",
    "MongoDB cannot index or store an expression": """indexes_with_expressions computed_columns
        reflect_indexes_with_expressions computed_columns_default_persisted computed_columns_stored
        computed_columns_reflect_persisted computed_columns_virtual""",
    "A MongoDB index holds its keys and nothing else": "index_reflects_included_columns",
    "A MongoDB database comes and goes with its collections": "schema_create_delete",
    "MongoDB's transactions have neither": "savepoints two_phase_transactions",
    "MongoDB has no sequences": "sequences identity_columns identity_columns_standard",
    "Collections and indexes have no comments": """comment_reflection comment_reflection_full_unicode
        constraint_comment_reflection""",
    "A collation belongs to a whole collection": "column_collation_reflection",
    "Every document has an _id, whose key has no name": "reflect_tables_no_columns reflects_pk_names",
    "A MongoDB session has no current database": "default_schema_name_switch",
    "MongoDB keeps the case of names": "denormalized_names",
    "Every cursor is on the server, so there is no second kind": "server_side_cursors",
    "Neither MongoDB nor DuckDB has these": "fetch_percent fetch_ties fetch_offset_with_options",
}


class Requirements(SuiteRequirements):
    def get_isolation_levels(self, config):
        return {
            "default": "READ COMMITTED",
            "supported": ["READ COMMITTED", "SNAPSHOT", "AUTOCOMMIT"],
        }

    def get_order_by_collation(self, config):
        return "NOCASE"


for name in OPEN.split():
    setattr(Requirements, name, property(lambda _: exclusions.open()))
for reason, names in CLOSED.items():
    for name in names.split():
        setattr(Requirements, name, property(lambda _, why=reason: exclusions.closed(why)))
