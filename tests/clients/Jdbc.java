import java.sql.Connection;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;

/** pgJDBC: its switch to named statements and binary results, fetch sizes, row limits and metadata. */
public final class Jdbc {
    private static final String QUERY = """
        SELECT carrier, day, count(*), avg(delay), sum(hours), max(departed) FROM trips
        WHERE origin = ? AND stops < ? AND day >= ? AND departed < ? GROUP BY 1, 2 ORDER BY 1, 2""";

    private Jdbc() {}

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            System.out.println(connection.isValid(0));
            try (Statement plain = connection.createStatement()) {
                print(plain.executeQuery("SELECT origin, sum(distance) FROM trips GROUP BY 1 ORDER BY 1"));
            }
            repeat(connection, 0, 0);
            repeat(connection, 0, 3);
            connection.setAutoCommit(false);
            repeat(connection, 7, 0);
            connection.commit();
            connection.setReadOnly(true);
            repeat(connection, 7, 0);
            connection.rollback();
        }
    }

    /** The driver names the statement on its fifth run, and asks for binary columns from the sixth. */
    private static void repeat(Connection connection, int fetchSize, int maxRows) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(QUERY)) {
            statement.setFetchSize(fetchSize);
            statement.setMaxRows(maxRows);
            describe(statement.getMetaData());
            for (int run = 1; run <= 8; run++) {
                statement.setString(1, "JFK");
                statement.setInt(2, run);
                statement.setDate(3, Date.valueOf("2013-01-0" + run));
                statement.setTimestamp(4, Timestamp.valueOf("2013-01-20 00:00:00"));
                print(statement.executeQuery());
            }
        }
    }

    private static void describe(ResultSetMetaData columns) throws SQLException {
        for (int column = 1; column <= columns.getColumnCount(); column++) {
            System.out.printf("%s.%s %s(%d) ", columns.getTableName(column), columns.getColumnName(column),
                columns.getColumnTypeName(column), columns.getPrecision(column));
        }
        System.out.println();
    }

    private static void print(ResultSet rows) throws SQLException {
        try (rows) {
            describe(rows.getMetaData());
            while (rows.next()) {
                for (int column = 1; column <= rows.getMetaData().getColumnCount(); column++) {
                    System.out.print(rows.getObject(column) + "|");
                }
                System.out.println();
            }
        }
    }
}
