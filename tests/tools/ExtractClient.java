// Lists a table's columns, runs a report with a parameter, and measures each text of the table.

import java.sql.*;
import java.util.*;

public class ExtractClient {
    static void print(ResultSet rows, String column) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(column));
        System.out.println(String.join(",", values));
    }

    public static void main(String[] given) throws SQLException {
        try (Connection connection = DriverManager.getConnection(given[0], given[1], given[2])) {
            print(connection.getMetaData().getColumns(connection.getCatalog(), null, "notes", "%"), "COLUMN_NAME");
            PreparedStatement report = connection.prepareStatement(given[3]);
            report.setString(1, given[4]);
            print(report.executeQuery(), "price");
            long length = 0;
            ResultSet rows = connection.createStatement().executeQuery("SELECT body FROM notes");
            while (rows.next()) length += rows.getString(1).length();
            System.out.println(length);
        }
    }
}
