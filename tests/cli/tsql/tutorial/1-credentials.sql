-- The logins that jobs use. `job_lister` lists a server's databases, and `job_runner` runs the steps.
USE jobdb;
GO

IF NOT EXISTS (SELECT * FROM sys.symmetric_keys WHERE name LIKE '%DatabaseMasterKey%')
    CREATE MASTER KEY ENCRYPTION BY PASSWORD = 'not needed here';

CREATE DATABASE SCOPED CREDENTIAL runner WITH IDENTITY = 'job_runner', SECRET = 'it''s mistyped';
CREATE DATABASE SCOPED CREDENTIAL [lister] WITH IDENTITY = N'job_lister',
    SECRET = N'lister''s password'
GO

ALTER DATABASE SCOPED CREDENTIAL runner WITH IDENTITY = 'job_runner', SECRET = 'runner''s password';
GO
