// Lists a bridge's tables with Connector/J, and runs a prepared statement. Prints a line for each.

import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

public class JdbcClient {
    static void print(String label, ResultSet rows, String... columns) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) {
            for (String column : columns) values.add(rows.getString(column));
        }
        System.out.println(label + "=" + String.join(",", values));
    }

    public static void main(String[] given) throws SQLException {
        try (Connection connection = DriverManager.getConnection(given[0], given[1], given[2])) {
            DatabaseMetaData about = connection.getMetaData();
            String db = connection.getCatalog();
            print("catalogs", about.getCatalogs(), "TABLE_CAT");
            print("tables", about.getTables(db, null, "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME");
            print("columns", about.getColumns(db, null, "orders", "%"), "COLUMN_NAME");
            print("types", about.getColumns(db, null, "orders", "%"), "TYPE_NAME");
            print("key", about.getPrimaryKeys(db, null, "orders"), "COLUMN_NAME");
            print("indexes", about.getIndexInfo(db, null, "orders", false, true), "COLUMN_NAME");
            print("parent", about.getImportedKeys(db, null, "orders_tags"), "PKTABLE_NAME");
            print("children", about.getExportedKeys(db, null, "orders"), "FKTABLE_NAME");
            print("procedures", about.getProcedures(db, null, "%"), "PROCEDURE_NAME");
            System.out.println("keywords=" + about.getSQLKeywords().contains("LIMIT"));
            PreparedStatement statement = connection.prepareStatement(given[3]);
            statement.setString(1, "Zo\u00eb");
            statement.setBigDecimal(2, new BigDecimal("2.5"));
            statement.setDate(3, java.sql.Date.valueOf("2024-03-01"));
            ResultSet rows = statement.executeQuery();
            System.out.println("table=" + rows.getMetaData().getTableName(1));
            print("rows", rows, "_id", "qty");
        }
    }
}
