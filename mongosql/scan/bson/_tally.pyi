from mongosql.scan.bson.tally import Tally as Tally
