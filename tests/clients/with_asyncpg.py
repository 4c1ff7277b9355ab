"""asyncpg: inferred parameter types, everything binary, suspended portals, and a pool that resets its sessions."""

import asyncio
import sys
from datetime import date

import asyncpg

QUERY = """
    SELECT carrier, day, count(*), avg(delay), sum(distance), sum(hours), max(departed) FROM trips
    WHERE origin = $1 AND stops = $2 AND day >= $3 GROUP BY 1, 2 ORDER BY 1, 2 LIMIT $4"""


async def use(connection: asyncpg.Connection, stops: int) -> None:
    parameters = ("JFK", stops, date(2013, 1, 20), 50)
    statement = await connection.prepare(QUERY)
    print(statement.get_parameters(), statement.get_attributes(), await statement.fetch(*parameters))
    print(await connection.fetchrow(QUERY, *parameters))
    async with connection.transaction():
        print([row async for row in connection.cursor(QUERY, *parameters, prefetch=7)])
        cursor = await connection.cursor(QUERY, *parameters)
        print(await cursor.fetch(2), await cursor.forward(3), await cursor.fetchrow())


async def main(url: str) -> None:
    async with asyncpg.create_pool(url, min_size=1, max_size=1) as pool:
        for stops in range(3):
            async with pool.acquire() as connection:
                await use(connection, stops)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
