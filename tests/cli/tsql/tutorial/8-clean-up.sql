-- History is purged by date, and goes altogether with its job.
DECLARE @tomorrow datetime2 = DATEADD(day, 1, SYSUTCDATETIME());

EXEC jobs.sp_purge_jobhistory @job_name = 'CountOrders', @oldest_date = '2020-04-18 20:35';
IF NOT EXISTS (SELECT * FROM jobs.job_executions WHERE job_name = 'CountOrders')
    THROW 50001, 'Newer history should stay.', 1;

EXEC jobs.sp_purge_jobhistory @job_name = 'CountOrders', @oldest_date = @tomorrow;
IF EXISTS (SELECT * FROM jobs.job_executions WHERE job_name = 'CountOrders')
    THROW 50001, 'Older history should be gone.', 1;
GO

DECLARE @job nvarchar(128);
DECLARE all_jobs CURSOR LOCAL FOR SELECT job_name FROM jobs.jobs;
OPEN all_jobs;
FETCH NEXT FROM all_jobs INTO @job;
WHILE @@FETCH_STATUS = 0
BEGIN
    EXEC jobs.sp_delete_job @job_name = @job;
    FETCH NEXT FROM all_jobs INTO @job;
END;
CLOSE all_jobs;
DEALLOCATE all_jobs;

EXEC jobs.sp_delete_target_group 'Shops';
DROP DATABASE SCOPED CREDENTIAL runner;
DROP DATABASE SCOPED CREDENTIAL lister;

IF EXISTS (SELECT * FROM jobs.job_executions) OR EXISTS (SELECT * FROM jobs.target_groups)
    THROW 50001, 'Nothing should be left.', 1;
GO
